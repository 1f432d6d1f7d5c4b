package aws

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestRetriesAndAmbiguity(t *testing.T) {
	throttle := ec2sim.Fault{Code: "RequestLimitExceeded", Status: 503}
	refusal := ec2sim.Fault{Code: "InvalidParameterValue", Status: 400}
	once := func(f ec2sim.Fault) ec2sim.Fault { f.Count = 1; return f }
	for _, tc := range []struct {
		name      string
		faults    []ec2sim.Fault
		calls     int
		class     cloud.Class
		ambiguous bool
	}{
		{"a refusal is final", []ec2sim.Fault{refusal}, 1, cloud.Refused, false},
		{"a shortage is final though it is a 5xx", []ec2sim.Fault{{Code: "InsufficientInstanceCapacity", Status: 500}}, 1, cloud.NoCapacity, false},
		{"throttling did nothing", []ec2sim.Fault{throttle}, maxAttempts, cloud.Unavailable, false},
		{"a server error may have acted", []ec2sim.Fault{{Code: "Strange", Status: 500}}, maxAttempts, cloud.Unavailable, true},
		{"a lost reply may have acted", []ec2sim.Fault{{LoseReply: true}}, maxAttempts, cloud.Unavailable, true},
		{"a later refusal leaves it ambiguous", []ec2sim.Fault{once(ec2sim.Fault{LoseReply: true}), refusal}, 2, cloud.Refused, true},
		{"a throttle is not ambiguous", []ec2sim.Fault{once(throttle), refusal}, 2, cloud.Refused, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
				intent := r.Intents(cloudtest.Simple(spotInstance, 1))[0]
				for _, f := range tc.faults {
					r.Sim.AddFault(f)
				}
				var err error
				expect.Equal(t, "calls", len(r.CallsDuring(func() { _, err = r.Create(t.Context(), intent) })), tc.calls)
				e := cloudtest.Failure(t, err, tc.class)
				expect.Equal(t, "ambiguous", e.Ambiguous, tc.ambiguous)
				expect.Equal(t, "action", e.Action, "RequestSpotInstances")
			})
		})
	}
}

func TestFailuresWithoutAReply(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		terminate := func(ctx context.Context) *cloud.Error {
			return cloudtest.Failure(t, r.Terminate(ctx, []string{unknownID}, cloud.Permit{}), cloud.Unavailable)
		}

		r.Link.Intercept(func(*simtest.Call) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
		})
		expect.Equal(t, "ambiguous without a connection", terminate(t.Context()).Ambiguous, false)

		r.Hang("TerminateInstances")
		e := terminate(t.Context())
		expect.Equal(t, "code", e.Code, codeTimeout)
		expect.Equal(t, "ambiguous after a timeout", e.Ambiguous, true)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		expect.Equal(t, "ambiguous when cancelled in flight", terminate(ctx).Ambiguous, true)
		expect.Equal(t, "ambiguous when cancelled beforehand", terminate(ctx).Ambiguous, false)

		r.Answer("TerminateInstances", "<TerminateInstancesResponse><instancesSet><item><insta")
		expect.Equal(t, "ambiguous after half a reply", terminate(t.Context()).Ambiguous, true)
	})
}

// deleteTemplates makes calls of which EC2 by default allows 50 at once, then 5 a second.
func deleteTemplates(ctx context.Context, r *testRegion, calls int) (took time.Duration) {
	start := time.Now()
	var all sync.WaitGroup
	for range calls {
		all.Go(func() { _ = r.DeleteTemplate(ctx, "lt-0fffffffffffffff0") })
	}
	all.Wait()
	return time.Since(start)
}

func TestLimiterStaysJustUnderEC2(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		const calls = 300
		took := deleteTemplates(t.Context(), r, calls)
		if least := 50 * time.Second; took > least*11/10 {
			t.Errorf("took %v, where EC2 allows %v", took, least)
		}
		expect.Equal(t, "calls", len(r.Sim.Calls()), calls)
		expect.Equal(t, "throttled", r.Sim.FaultCounts()[ec2sim.FaultThrottle], 0)
	})
}

func TestTheRateFactorScalesTheLimits(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		// EC2 documents 50 calls at once, and then 5 a second.
		for factor, want := range map[float64]time.Duration{0.5: 110 * time.Second, 1: 50 * time.Second, 4: 5 * time.Second, 10: 0} {
			r.Region = expect.Must(Connect(t.Context(), Options{Sandbox: r.Sim.Client(), RateFactor: factor})).Client("")
			if took := deleteTemplates(t.Context(), r, 300); took < want || took > want*5/4 {
				t.Errorf("with a factor of %v, 300 calls took %v, where the limit allows %v", factor, took, want)
			}
		}
	})
}

func TestReadsKeepToTheirShareOfTheBucket(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		// EC2 describes Spot Fleets 50 times at once, then 3 times a second.
		queries := []cloud.Query{{Groups: []string{"sfr-00000000-0000-0000-0000-000000000000"}}}
		callsInAMinute := func(read func()) (n int) {
			for _, call := range r.CallsDuring(func() {
				for start := time.Now(); time.Since(start) < time.Minute; {
					read()
				}
			}) {
				if call.Action == "DescribeSpotFleetRequests" {
					n++
				}
			}
			return n
		}
		const whole = 50 + 3*60
		if n := callsInAMinute(func() {
			next := r.Follow(t.Context(), queries, func(int, cloud.Observation) {})
			time.Sleep(time.Until(next))
		}); n > whole/2+2 || n < whole/3 {
			t.Errorf("following made %d calls, where EC2 allows %d", n, whole)
		}
		time.Sleep(time.Minute)
		if n := callsInAMinute(func() { r.Read(t.Context(), queries) }); n > whole {
			t.Errorf("reading made %d calls, where EC2 allows %d", n, whole)
		}
	})
}

func TestOnCallHearsOfEveryAttempt(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		var heard []Call
		c := expect.Must(Connect(t.Context(), Options{Sandbox: r.Sim.Client(), OnCall: func(c Call) { heard = append(heard, c) }}))
		r.Sim.AddFault(ec2sim.Fault{Code: "RequestLimitExceeded", Status: 503, Count: 1})
		expect.Must(c.Region("eu-west-2").SpotPrices(t.Context(), []cloud.Product{{Type: "m5.large"}}))
		expect.Equal(t, "calls", heard, []Call{
			{Region: "eu-west-2", Action: "DescribeSpotPriceHistory", Throttled: true, Code: "RequestLimitExceeded"},
			{Region: "eu-west-2", Action: "DescribeSpotPriceHistory"},
		})
	})
}

// A bodyKeeper remembers the body of the last request that it sent.
type bodyKeeper struct {
	http.RoundTripper
	body io.Reader
}

func (k *bodyKeeper) RoundTrip(r *http.Request) (*http.Response, error) {
	k.body = r.Body
	return k.RoundTripper.RoundTrip(r)
}

// On a busy machine, net/http may check for the end of a request's body only after the reply has begun. If that check fails, it cuts the reply short.
func TestARequestsBodyEndsCleanlyAfterItsReplyHasBegun(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		keeper := &bodyKeeper{RoundTripper: r.Sim.Client().Transport}
		account := expect.Must(Connect(t.Context(), Options{Sandbox: &http.Client{Transport: keeper}}))
		account.Region(account.DefaultRegion()).Read(t.Context(), []cloud.Query{{Instances: []cloud.InstanceRef{{ID: unknownID}}}})
		_, err := io.Copy(io.Discard, keeper.body)
		expect.NoError(t, err)
	})
}
