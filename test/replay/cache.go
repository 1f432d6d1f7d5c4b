package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

// cachedReads are those whose replies change only with the simulator's revision.
var cachedReads = []string{
	"DescribeFleets", "DescribeInstances", "DescribeInstanceStatus", "DescribeSpotInstanceRequests",
	"DescribeLaunchTemplates", "DescribeLaunchTemplateVersions",
}

// streamedRead hands the adapter its instances while it is parsed, and leaves them out of its output. So it is parsed every time.
const streamedRead = "DescribeInstances"

// maxCached is well above the number of different reads that a daemon makes at one time.
const maxCached = 100

// A readCache spares a replay the SDK's signing and parsing, which would be most of its cost. A read is
// not sent again while nothing has changed in the simulator, and a reply is not parsed again if it is the
// same as before. The cache lies below the adapter, which makes the same calls and gets the same replies.
type readCache struct {
	t   *testing.T
	sim *ec2sim.Sim
	// check has it send and parse every read, and fail the test if it would have answered otherwise.
	check bool

	mu      sync.Mutex
	replies map[read]reply
}

type read struct{ action, input string }

type reply struct {
	revision uint64 // of the simulator, before the read was sent
	body     []byte
	output   reflect.Value // the SDK's struct
}

func newReadCache(t *testing.T, sim *ec2sim.Sim, check bool) *readCache {
	return &readCache{t: t, sim: sim, check: check, replies: map[read]reply{}}
}

// install is called for each call of the SDK.
func (c *readCache) install(stack *middleware.Stack) error {
	if !slices.Contains(cachedReads, stack.ID()) {
		return nil
	}
	call := &cachedCall{cache: c, action: stack.ID()}
	return errors.Join(stack.Initialize.Add(call, middleware.After), stack.Deserialize.Add(call, middleware.After))
}

func (c *readCache) get(key read) reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replies[key]
}

func (c *readCache) put(key read, r reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.replies) == maxCached {
		clear(c.replies)
	}
	c.replies[key] = r
}

// A cachedCall is one call's way through the cache.
type cachedCall struct {
	cache     *readCache
	action    string
	last, now reply
	// unchanged is set if the simulator has not changed since the last reply.
	unchanged bool
}

func (*cachedCall) ID() string { return "replay.Cache" }

// HandleInitialize runs before the SDK does any work.
func (c *cachedCall) HandleInitialize(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (out middleware.InitializeOutput, md middleware.Metadata, _ error) {
	input, err := json.Marshal(in.Parameters)
	if err != nil {
		return out, md, err
	}
	key := read{c.action, string(input)}
	c.last, c.now = c.cache.get(key), reply{revision: c.cache.sim.Revision()}
	c.unchanged = c.last.output.IsValid() && c.last.revision == c.now.revision
	if c.unchanged && !c.cache.check && c.action != streamedRead {
		return middleware.InitializeOutput{Result: shallowCopy(c.last.output).Interface()}, md, nil
	}
	if out, md, err = next.HandleInitialize(ctx, in); err != nil {
		return out, md, err
	}
	c.now.output = reflect.ValueOf(out.Result)
	if c.skipsParsing() {
		c.now.output = c.last.output
	}
	if c.unchanged && c.cache.sim.Revision() == c.now.revision && !bytes.Equal(c.last.body, c.now.body) {
		c.cache.t.Errorf("the cached reply to %s %s differs from the simulator's", key.action, key.input)
	}
	c.cache.put(key, c.now)
	return middleware.InitializeOutput{Result: shallowCopy(c.now.output).Interface()}, md, nil
}

// HandleDeserialize sees the reply before the SDK does, and gives it an empty one in place of a repeat.
func (c *cachedCall) HandleDeserialize(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	if c.unchanged && !c.cache.check {
		c.now.body = c.last.body
		response := &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(c.now.body))}
		return middleware.DeserializeOutput{RawResponse: &smithyhttp.Response{Response: response}}, middleware.Metadata{}, nil
	}
	out, md, err := next.HandleDeserialize(ctx, in)
	response, ok := out.RawResponse.(*smithyhttp.Response)
	if err != nil || !ok || response.StatusCode != http.StatusOK {
		return out, md, err
	}
	defer response.Body.Close()
	body := make([]byte, response.ContentLength)
	_, err = io.ReadFull(response.Body, body)
	c.now.body = bytes.Replace(body, []byte(response.Header.Get("X-Amzn-Requestid")), nil, 1)
	if c.skipsParsing() {
		body = []byte("<Response/>")
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return out, md, err
}

func (c *cachedCall) skipsParsing() bool {
	return !c.cache.check && c.action != streamedRead && c.last.output.IsValid() && bytes.Equal(c.now.body, c.last.body)
}

// shallowCopy gives each caller its own output, in which the SDK sets the call's metadata.
func shallowCopy(output reflect.Value) reflect.Value {
	copied := reflect.New(output.Type().Elem())
	copied.Elem().Set(output.Elem())
	return copied
}
