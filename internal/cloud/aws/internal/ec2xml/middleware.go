package ec2xml

import (
	"context"
	"net/http"
	"reflect"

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
	result := reflect.New(d.output)
	if err := decode(ctx, reply.Body, result.Elem()); err != nil {
		return out, metadata, &smithy.DeserializationError{Err: err}
	}
	out.Result = result.Interface()
	return out, metadata, nil
}
