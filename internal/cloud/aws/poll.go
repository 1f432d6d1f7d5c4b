package aws

import (
	"context"
	"sync"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
)

// hangTime is how long a failed attempt must have taken to count as hung. It is
// less than attemptTimeout, since the HTTP client may give up on a connection first.
const hangTime = 20 * time.Second

// A poll is a read that will soon be made again, as those of Poll and Follow are. Once a call in it has hung, it makes no more calls
// of that action, retries included, because no request gets its result, or hears of the outage, until all the read's calls are over.
// A nil poll gives up on nothing.
type poll struct {
	failures sync.Map // from an action to the cloud.Error with which it hung
}

type pollKey struct{}

func newPoll(ctx context.Context) context.Context { return context.WithValue(ctx, pollKey{}, &poll{}) }

func pollOf(ctx context.Context) *poll {
	p, _ := ctx.Value(pollKey{}).(*poll)
	return p
}

func (p *poll) noteFailure(e *cloud.Error, took time.Duration) {
	if p != nil && took >= hangTime {
		p.failures.Store(e.Action, *e)
	}
}

// hung returns the error of an action that has hung, or nil.
func (p *poll) hung(action string) *cloud.Error {
	if p == nil {
		return nil
	}
	if e, found := p.failures.Load(action); found {
		return new(e.(cloud.Error))
	}
	return nil
}
