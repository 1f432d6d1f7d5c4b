package aws

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"golang.org/x/time/rate"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// A quota is one of AWS's token buckets.
type quota struct {
	burst, refill float64
}

// part returns a token bucket with some shares of the quota.
func (q quota) part(burst, refill float64) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(q.refill*refill), max(1, int(q.burst*burst)))
}

const (
	// Calls reach EC2 closer together than they left, and its clock is not ours,
	// so our buckets are a little smaller and slower.
	burstShare  = 0.9
	refillShare = 0.97
	// pollShare is the part of a refill rate that polling may use.
	pollShare = 0.25
	// followShare is the part of a bucket that reads of changing requests may use.
	followShare = 0.5
	// perInstance ends the name of an action's second bucket, which takes a token for each instance.
	perInstance = "/instance"
)

// quotas has the actions whose buckets are not their category's default.
var quotas = map[string]quota{
	"DescribeSpotFleetRequests":        {50, 3},
	"DescribeSpotFleetRequestHistory":  {100, 5},
	"CreateLaunchTemplateVersion":      {100, 5},
	"TerminateInstances":               {100, 5},
	"TerminateInstances" + perInstance: {1000, 20},
	"RunInstances":                     {5, 2},
	"RunInstances" + perInstance:       {1000, 2},
	"StartInstances":                   {5, 2},
	"StartInstances" + perInstance:     {1000, 2},
	"StopInstances" + perInstance:      {1000, 20},
	"CreateTags":                       {100, 10},
	"DeleteTags":                       {100, 10},
	"DescribeTargetGroups":             {40, 10},
	"DescribeTargetGroupAttributes":    {40, 10},
	"DescribeTargetHealth":             {40, 10},
	"RegisterTargets":                  {20, 4},
	"DeregisterTargets":                {20, 4},
	"GetProducts":                      {10, 5},
	actionGetMetricData:                {50, 50},
	"ReceiveMessage":                   {1000, 1000},
	"DeleteMessageBatch":               {1000, 1000},
}

// isHistory reports whether an action costs a call for each fleet. These are
// skipped when their bucket is empty, and it refills only at polling's share of the rate.
func isHistory(action string) bool {
	return action == "DescribeFleetHistory" || action == "DescribeSpotFleetRequestHistory"
}

// A limiter has a token bucket for each action.
type limiter struct {
	// factor is the account's limits over the documented ones.
	factor  float64
	mu      sync.Mutex
	buckets map[string]*bucket
}

// A bucket is spotd's copy of one of EC2's. No call goes past it, since the
// account's other tools share the real one.
type bucket struct {
	*rate.Limiter
	quota quota
	// following is the share of it that reads of changing requests may use.
	following *rate.Limiter
	// first is held by the call that is first in line.
	first chan struct{}
	// timedOut is when an optional call last timed out.
	timedOut atomic.Pointer[time.Time]
}

func (l *limiter) bucket(action string) *bucket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return conv.GetOrCreate(&l.buckets, action, func() *bucket {
		usual, share := quota{50, 5}, refillShare
		if isRead(action) {
			usual = quota{100, 20}
		}
		if isHistory(action) {
			share = pollShare
		}
		q := cmp.Or(quotas[action], usual)
		q = quota{q.burst * l.factor, q.refill * l.factor}
		return &bucket{Limiter: q.part(burstShare, share), quota: q, following: q.part(followShare, followShare), first: make(chan struct{}, 1)}
	})
}

// acquire waits until a call may be sent, or says why it may not. It gives up at until, unless that is zero.
func (l *limiter) acquire(ctx context.Context, action string, params any, until time.Time) *cloud.Error {
	b := l.bucket(action)
	switch {
	case isOptional(ctx) && b.isPaused(), isHistory(action) && !b.Allow():
		return &cloud.Error{Class: cloud.Unavailable, Action: action, Code: codeSkipped, Message: "left for a later read"}
	case isHistory(action):
		return nil
	}
	cost := map[*bucket]int{b: 1}
	switch in := params.(type) {
	case *ec2.StopInstancesInput:
		cost[l.bucket(action+perInstance)] = len(in.InstanceIds)
	case *ec2.StartInstancesInput:
		cost[l.bucket(action+perInstance)] = len(in.InstanceIds)
	case *ec2.TerminateInstancesInput:
		cost[l.bucket(action+perInstance)] = len(in.InstanceIds)
	case *ec2.RunInstancesInput:
		cost[l.bucket(action+perInstance)] = int(conv.OrZero(in.MaxCount))
	}
	waiting := ctx
	if !until.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadline(ctx, until)
		defer cancel()
	}
	switch {
	case b.await(waiting, cost):
		return nil
	case ctx.Err() == nil:
		return permitExpired(action)
	}
	return &cloud.Error{Class: cloud.Unavailable, Action: action, Code: codeCanceled, Message: "the call was given up while it waited for its turn"}
}

// await waits in line for the tokens, and reports whether it got them before ctx ended.
func (b *bucket) await(ctx context.Context, cost map[*bucket]int) bool {
	select {
	case b.first <- struct{}{}:
		defer func() { <-b.first }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		wait := takeTokens(cost)
		if wait == 0 {
			return true
		}
		WaitFor(ctx, time.After(wait))
	}
	return false
}

// takeTokens takes the tokens if every bucket has them, or else says how long that will be.
func takeTokens(cost map[*bucket]int) (wait time.Duration) {
	now := time.Now()
	for b, tokens := range cost {
		wait = max(wait, seconds((float64(min(tokens, b.Burst()))-b.TokensAt(now))/float64(b.Limit())))
	}
	if wait == 0 {
		for b, tokens := range cost {
			b.ReserveN(now, min(tokens, b.Burst()))
		}
	}
	return wait
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }

// noteThrottle takes the bucket just below empty, so that it is behind EC2's again.
func (b *bucket) noteThrottle() { b.ReserveN(time.Now(), min(max(0, int(b.Tokens()+1)), b.Burst())) }

// pauseOptional skips optional calls for a while, so that an action that hangs does not slow every read.
func (b *bucket) pauseOptional() { b.timedOut.Store(new(time.Now())) }

func (b *bucket) isPaused() bool { return time.Since(conv.OrZero(b.timedOut.Load())) < optionalPause }
