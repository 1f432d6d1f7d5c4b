package ec2xml

import (
	"bytes"
	"context"
	"net/http"
	"reflect"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// outputs has the actions whose replies grow with the number of instances or fleets.
var outputs = map[string]reflect.Type{
	"DescribeFleets":               reflect.TypeFor[ec2.DescribeFleetsOutput](),
	"DescribeInstanceStatus":       reflect.TypeFor[ec2.DescribeInstanceStatusOutput](),
	"DescribeInstances":            reflect.TypeFor[ec2.DescribeInstancesOutput](),
	"DescribeLaunchTemplates":      reflect.TypeFor[ec2.DescribeLaunchTemplatesOutput](),
	"DescribeSpotFleetRequests":    reflect.TypeFor[ec2.DescribeSpotFleetRequestsOutput](),
	"DescribeSpotInstanceRequests": reflect.TypeFor[ec2.DescribeSpotInstanceRequestsOutput](),
	"DescribeVolumes":              reflect.TypeFor[ec2.DescribeVolumesOutput](),
}

// Install is an option for an EC2 client, which has this package decode its large replies.
func Install(options *ec2.Options) {
	options.APIOptions = append(options.APIOptions, func(stack *middleware.Stack) (err error) {
		if output, ok := outputs[stack.ID()]; ok {
			d := &deserializer{output: output}
			d.sdk, err = stack.Deserialize.Swap(d.ID(), d)
		}
		return err
	})
}

// A deserializer stands in for that of the SDK, to which it leaves everything but a success.
type deserializer struct {
	output reflect.Type
	sdk    middleware.DeserializeMiddleware
}

func (*deserializer) ID() string { return "OperationDeserializer" }

// maxReserved is more than any page takes.
const maxReserved = 32 << 20

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (d *deserializer) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	out, metadata, err := next.HandleDeserialize(ctx, in)
	reply, _ := out.RawResponse.(*smithyhttp.Response)
	if err != nil || reply == nil || reply.StatusCode != http.StatusOK {
		return d.sdk.HandleDeserialize(ctx, in, middleware.DeserializeHandlerFunc(
			func(context.Context, middleware.DeserializeInput) (middleware.DeserializeOutput, middleware.Metadata, error) {
				return out, metadata, err
			}))
	}
	defer reply.Body.Close()
	body, result := buffers.Get().(*bytes.Buffer), reflect.New(d.output)
	defer buffers.Put(body)
	body.Reset()
	body.Grow(int(min(max(reply.ContentLength, 0), maxReserved)) + bytes.MinRead) // rather than double its way there
	if _, err = body.ReadFrom(reply.Body); err == nil {
		err = decode(body.Bytes(), result.Elem(), selectionOf(ctx))
	}
	if err != nil {
		return out, metadata, &smithy.DeserializationError{Err: err}
	}
	out.Result = result.Interface()
	return out, metadata, nil
}
