package ec2xml

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spotd-project/spotd/internal/expect"
)

// sdkDecoders returns the source of the SDK's decoders, by the name of their type.
func sdkDecoders(t *testing.T) map[string]string {
	dir := expect.Must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/aws/aws-sdk-go-v2/service/ec2").Output())
	source := expect.Must(os.ReadFile(filepath.Join(string(bytes.TrimSpace(dir)), "deserializers.go")))
	decoders := map[string]string{}
	for function := range strings.SplitSeq(string(source), "\nfunc awsEc2query_deserialize") {
		name, _, _ := strings.Cut(function, "(")
		decoders[strings.TrimPrefix(strings.TrimPrefix(name, "Op"), "Document")] = function
	}
	return decoders
}

// A new version of the SDK fails this if it has a field whose element or type this package does not know.
func TestEveryFieldHasTheElementThatTheSDKReads(t *testing.T) {
	decoders, seen := sdkDecoders(t), map[reflect.Type]bool{}
	assignment := regexp.MustCompile(`(?s)case strings.EqualFold\("([^"]+)".*?sv\.(\w+)`)
	var check func(reflect.Type)
	check = func(of reflect.Type) {
		switch kind := of.Kind(); {
		case seen[of]:
		case kind == reflect.Pointer || kind == reflect.Slice:
			check(of.Elem())
		case kind != reflect.Struct || of == timeType:
			if err := setValue(reflect.New(of).Elem(), ""); err != nil && strings.HasPrefix(err.Error(), "cannot decode") {
				t.Error(err)
			}
		default:
			seen[of] = true
			matches := assignment.FindAllStringSubmatch(decoders[of.Name()], -1)
			if len(matches) == 0 {
				t.Errorf("found no decoder of the SDK for %v", of)
			}
			for _, match := range matches {
				field, _ := of.FieldByName(match[2])
				if index, known := everything.fieldsOf(of).find([]byte(match[1])); !known || index != field.Index[0] {
					t.Errorf("<%s> does not lead to %v.%s", match[1], of, field.Name)
				}
				check(field.Type)
			}
		}
	}
	for _, output := range outputs {
		check(output)
	}
}

func describe(t *testing.T, status int, reply string, options ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	answer := smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(reply))}, nil
	})
	client := ec2.New(ec2.Options{Region: "us-east-1", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: answer, Retryer: aws.NopRetryer{}}, options...)
	return client.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
}

const sample = `<?xml version="1.0" encoding="UTF-8"?>
<DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
  <requestId>1</requestId>
  <reservationSet><item><groupSet/><instancesSet>
    <item>
      <instanceId>i-1</instanceId><reason/><dnsName></dnsName><IMAGEID>ami-1</IMAGEID>
      <instanceState><code>16</code><name>running</name></instanceState>
      <novelty kind="a>b"><item><instanceId>i-9</instanceId><empty/></item></novelty> <!-- <a> -->
      <launchTime>2050-01-31T09:00:00.000Z</launchTime><ebsOptimized>false</ebsOptimized>
      <tagSet>
        <item><key>a&amp;b</key><value> &lt;é&#x1F600;&#13;&quot; </value></item>
        <item><key>lines</key><value>1` + "\r\n" + `2</value></item>
        <item><key>raw</key><value><![CDATA[<&amp;>]]></value></item>
      </tagSet>
      <networkInterfaceSet><item>
        <privateIpAddress>10.0.0.1</privateIpAddress>
        <privateIpAddressesSet><item><privateIpAddress>10.0.0.2</privateIpAddress></item></privateIpAddressesSet>
      </item></networkInterfaceSet>
    </item>
    <item/>
  </instancesSet></item></reservationSet>
  <nextToken>more</nextToken>
</DescribeInstancesResponse>`

func TestAReplyDecodesAsInTheSDK(t *testing.T) {
	want, got := expect.Must(describe(t, http.StatusOK, sample)), expect.Must(describe(t, http.StatusOK, sample, Install))
	expect.Equal(t, "the tags", len(want.Reservations[0].Instances[0].Tags), 3)
	if got.ResultMetadata = want.ResultMetadata; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestASelectionLeavesOutOnlyWhatItDoesNotName(t *testing.T) {
	selection := Select(map[reflect.Type][]string{reflect.TypeFor[types.Instance](): {"InstanceId", "Tags"}})
	got := expect.Must(decoded(selection.In(t.Context()), strings.NewReader(sample)))
	whole := expect.Must(describe(t, http.StatusOK, sample)).Reservations[0].Instances[0]
	if want := (types.Instance{InstanceId: whole.InstanceId, Tags: whole.Tags}); !reflect.DeepEqual(got.Reservations[0].Instances[0], want) {
		t.Errorf("got %+v, want %+v", got.Reservations[0].Instances[0], want)
	}
	expect.Equal(t, "the token", aws.ToString(got.NextToken), "more")
}

func decoded(ctx context.Context, reply io.Reader) (*ec2.DescribeInstancesOutput, error) {
	out := new(ec2.DescribeInstancesOutput)
	return out, decode(ctx, reply, reflect.ValueOf(out).Elem())
}

func TestAReplyDecodesAlikeHoweverItArrives(t *testing.T) {
	plain := strings.NewReplacer("<!-- <a> -->", "", "<![CDATA[<&amp;>]]>", "").Replace(sample)
	longText := strings.Replace(plain, "ami-1", strings.Repeat("&lt;", 3*windowSize), 1)
	for _, reply := range []string{sample, plain, longText} {
		want := expect.Must(describe(t, http.StatusOK, reply))
		arrivals := []io.Reader{iotest.OneByteReader(strings.NewReader(reply))}
		for cut := range len(plain) {
			arrivals = append(arrivals, io.MultiReader(strings.NewReader(reply[:cut]), strings.NewReader(reply[cut:])))
		}
		if reply == longText {
			arrivals = arrivals[len(arrivals)-1:] // Each takes long.
		}
		for i, arrival := range arrivals {
			got := expect.Must(decoded(t.Context(), arrival))
			if got.ResultMetadata = want.ResultMetadata; !reflect.DeepEqual(got, want) {
				t.Fatalf("arrival %d gave %+v, want %+v", i, got, want)
			}
		}
	}
}

func TestAStreamGetsWholeItemsOnly(t *testing.T) {
	want := expect.Must(describe(t, http.StatusOK, sample)).Reservations[0].Instances
	for length := range len(sample) + 1 {
		var got []types.Instance
		out, err := decoded(Stream(t.Context(), func(i *types.Instance) { got = append(got, *i) }), strings.NewReader(sample[:length]))
		if len(got) > 0 && !reflect.DeepEqual(got, want[:len(got)]) || err == nil && len(got) != len(want) {
			t.Fatalf("got %+v and %v for %s", got, err, sample[:length])
		}
		if length == len(sample) {
			expect.NoError(t, err)
			expect.Equal(t, "the instances left in the result", len(out.Reservations[0].Instances), 0)
		}
	}
}

func TestAFailedReadIsTheCauseOfTheError(t *testing.T) {
	for length := range len(sample) {
		_, err := decoded(t.Context(), io.MultiReader(strings.NewReader(sample[:length]), iotest.ErrReader(context.DeadlineExceeded)))
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v after %s", err, sample[:length])
		}
	}
}

// A reply that seemed to lack instances would have them written off.
func TestAReplyThatIsCutShortOrGarbledFails(t *testing.T) {
	replies := []string{strings.Replace(sample, ">16<", ">x<", 1), strings.Replace(sample, "&quot;", "&what;", 1), strings.Replace(sample, ">i-1<", "><a/><", 1)}
	for length := range strings.LastIndex(sample, "</") + 1 {
		replies = append(replies, sample[:length])
	}
	for _, reply := range replies {
		_, err := describe(t, http.StatusOK, reply, Install)
		if _, ok := errors.AsType[*smithy.DeserializationError](err); !ok {
			t.Fatalf("got %v for %s", err, reply)
		}
	}
}

func TestAnErrorIsTheSDKs(t *testing.T) {
	_, err := describe(t, http.StatusForbidden, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>", Install)
	if refusal, ok := errors.AsType[smithy.APIError](err); !ok || refusal.ErrorCode() != "UnauthorizedOperation" {
		t.Errorf("got %v", err)
	}
}
