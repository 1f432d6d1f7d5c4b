package aws

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

const (
	maxAttempts     = 4
	attemptTimeout  = 30 * time.Second // longer than a long poll of the events queue
	optionalTimeout = 5 * time.Second
	optionalPause   = time.Minute // after an optional call has timed out
	faultDelay      = 100 * time.Millisecond
	throttleDelay   = 500 * time.Millisecond
)

// Codes for failures in which AWS said nothing.
const (
	codeNoReply  = "NoReply"
	codeTimeout  = "Timeout"
	codeCanceled = "Canceled"
	codeSkipped  = "Skipped"
)

// An interceptor is the SDK middleware that every call of a region passes through. It
// limits, times out, classifies and retries.
type interceptor struct {
	region  string
	onCall  func(Call)
	limiter *limiter
}

type optionalKey struct{}

// optional marks calls that the caller can do without: they get one short attempt.
func optional(ctx context.Context) context.Context {
	return context.WithValue(ctx, optionalKey{}, true)
}

func isOptional(ctx context.Context) bool { return ctx.Value(optionalKey{}) != nil }

func (i *interceptor) install(stack *middleware.Stack) error {
	return errors.Join(
		stack.Initialize.Add(middleware.InitializeMiddlewareFunc("spotd.Interceptor", i.call), middleware.Before),
		stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("spotd.Send", checkAndSend), middleware.After),
		stack.Build.Add(middleware.BuildMiddlewareFunc("spotd.PlainBody", withPlainBody), middleware.After),
	)
}

func (i *interceptor) call(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (out middleware.InitializeOutput, md middleware.Metadata, _ error) {
	action := middleware.GetOperationName(ctx)
	if err := markDryRun(ctx, action, in.Parameters); err != nil {
		return out, md, err
	}
	countCall(ctx, i.limiter.bucket(action))
	write := permittedWriteOf(ctx, action)
	poll, ambiguous := pollOf(ctx), false
	for n := 1; ; n++ {
		if e := poll.hung(action); e != nil {
			return out, md, e
		}
		if e := i.limiter.acquire(ctx, action, in.Parameters, write.permit.Until); e != nil {
			e.Ambiguous = ambiguous
			return out, md, e
		}
		e, again := i.attempt(ctx, action, func(ctx context.Context) (err error) {
			out, md, err = next.HandleInitialize(ctx, in)
			return err
		})
		if e == nil || e.Ambiguous {
			write.mayHaveActed.Store(true)
		}
		if e == nil {
			return out, md, nil
		}
		ambiguous = ambiguous || e.Ambiguous
		delay := faultDelay
		if isThrottle(e.Code) {
			delay = throttleDelay
		}
		last := n == maxAttempts || isOptional(ctx) || ambiguous && isUnrepeatable(action)
		if !again || last || !WaitFor(ctx, afterJitter(delay<<(n-1))) {
			e.Ambiguous = ambiguous
			return out, md, e
		}
	}
}

// attempt sends once, and says whether sending again could help.
func (i *interceptor) attempt(ctx context.Context, action string, send func(context.Context) error) (e *cloud.Error, again bool) {
	timeout := attemptTimeout
	if isOptional(ctx) {
		timeout = optionalTimeout
	}
	var t sendTrace
	timed, cancel := context.WithTimeout(context.WithValue(ctx, sendTraceKey{}, &t), timeout)
	defer cancel()

	start := time.Now()
	err := send(timed)
	call := Call{Region: i.region, Action: action, Duration: time.Since(start)}
	if err != nil {
		e, again = t.translate(timed, action, err)
		pollOf(ctx).noteFailure(e, call.Duration)
		call.Code, call.Throttled = conv.OmitDefault(e.Code, CodeDryRun), isThrottle(e.Code)
	}
	switch {
	case call.Throttled:
		i.limiter.bucket(action).noteThrottle()
	case call.Code == codeTimeout && isOptional(ctx) && ctx.Err() == nil:
		i.limiter.bucket(action).pauseOptional()
	}
	if i.onCall != nil && t.tried {
		i.onCall(call)
	}
	return e, again
}

// withPlainBody hides the WriteTo method of a request's body. The SDK closes the body when the reply starts, and its WriteTo
// then returns an error. If net/http only then checks that the body is at its end, it gets that error, and closes the connection in mid-reply.
func withPlainBody(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (_ middleware.BuildOutput, _ middleware.Metadata, err error) {
	request := in.Request.(*smithyhttp.Request)
	if body, ok := request.GetStream().(io.ReadSeeker); ok {
		if in.Request, err = request.SetStream(struct{ io.ReadSeeker }{body}); err != nil {
			return middleware.BuildOutput{}, middleware.Metadata{}, err
		}
	}
	return next.HandleBuild(ctx, in)
}

type sendTraceKey struct{}

// A sendTrace records how far one attempt got.
type sendTrace struct {
	tried bool // it was handed to the HTTP client
	// Only the standard transport reports these.
	connecting, connected atomic.Bool
	status                int // 0 without a reply
}

// checkAndSend checks the permit, and traces the attempt as the HTTP client sends it.
func checkAndSend(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
	// This is the last step before the HTTP client. Fetching credentials, which can be slow, is over.
	action := middleware.GetOperationName(ctx)
	if err := checkPermit(permittedWriteOf(ctx, action).permit, action); err != nil {
		return middleware.DeserializeOutput{}, middleware.Metadata{}, err
	}
	t := ctx.Value(sendTraceKey{}).(*sendTrace)
	t.tried = true
	out, md, err := next.HandleDeserialize(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { t.connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { t.connected.Store(true) },
	}), in)
	if reply, ok := out.RawResponse.(*smithyhttp.Response); ok && err == nil {
		t.status = reply.StatusCode
	}
	return out, md, err
}

// translate turns the SDK's error into a cloud.Error, and says whether to try again.
func (t *sendTrace) translate(ctx context.Context, action string, err error) (e *cloud.Error, again bool) {
	if own, ok := errors.AsType[*cloud.Error](err); ok { // from the credentials or the permit, before sending
		return new(*own), false
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok && t.status != 0 {
		e = classify(action, api.ErrorCode(), api.ErrorMessage())
		if t.status >= http.StatusInternalServerError && e.Class != cloud.NoCapacity && !isThrottle(e.Code) {
			e.Class, e.Ambiguous = cloud.Unavailable, !isRead(action)
		}
		if t.status == http.StatusTooManyRequests {
			e.Class = cloud.Unavailable
		}
		return e, e.Class == cloud.Unavailable
	}
	e = &cloud.Error{Class: cloud.Unavailable, Action: action, Code: codeNoReply, Message: firstLine(err.Error())}
	e.Ambiguous = !isRead(action) && t.mayHaveActed(err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		e.Code, e.Message = codeCanceled, "the call was given up"
	case ctx.Err() != nil:
		e.Code, e.Message = codeTimeout, "AWS did not answer in time"
	case !t.tried: // the SDK would not build the request
		e.Class, e.Code = cloud.Refused, ""
	}
	return e, e.Class == cloud.Unavailable
}

func (t *sendTrace) mayHaveActed(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return false
	}
	neverConnected := t.connecting.Load() && !t.connected.Load()
	return t.tried && !neverConnected && t.status/100 != 4
}

// afterJitter fires after between half of d and all of it.
func afterJitter(d time.Duration) <-chan time.Time { return time.After(d/2 + rand.N(d/2)) }

// WaitFor reports whether ready yields a value, or is closed, before ctx ends.
func WaitFor[T any](ctx context.Context, ready <-chan T) bool {
	select {
	case <-ready:
		return true
	case <-ctx.Done():
		return false
	}
}
