package scenario

import (
	"context"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// patience is how long a wait lasts. In virtual time it passes in a moment.
const patience = time.Hour

// Eventually waits until met returns true. It asks after each of the request's
// events, and each second for what has no event.
func (s *Scenario) Eventually(what string, met func() bool) {
	s.T.Helper()
	ctx, cancel := context.WithCancel(s.T.Context())
	defer cancel()
	stream := Must(s.API().Watch(ctx, &spotdv1.WatchRequest{Names: []string{s.Name}}))(s.T)
	changed := make(chan struct{}, 1)
	go func() {
		for _, err := stream.Recv(); err == nil; _, err = stream.Recv() {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}()
	for deadline := time.Now().Add(patience); !met(); {
		if time.Now().After(deadline) {
			s.T.Fatalf("waited in vain for %s; the status of %s is %v", what, s.Name, s.Get().GetStatus())
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

// Await waits for a status of the request's latest generation that meets a condition.
func (s *Scenario) Await(what string, met func(*spotdv1.Status) bool) (status *spotdv1.Status) {
	s.T.Helper()
	s.Eventually(what, func() bool {
		request := s.Get()
		status = request.GetStatus()
		return status != nil && status.ObservedGeneration == request.Generation && met(status)
	})
	return status
}

// AwaitPhase waits until the request is in a phase.
func (s *Scenario) AwaitPhase(phase spotdv1.Status_Phase) *spotdv1.Status {
	s.T.Helper()
	return s.Await(phase.String(), func(status *spotdv1.Status) bool { return status.Phase == phase })
}

// AwaitCause waits until the first condition has a reason.
func (s *Scenario) AwaitCause(reason spotdv1.Reason) *spotdv1.Condition {
	s.T.Helper()
	return s.Await(reason.String(), func(status *spotdv1.Status) bool {
		return len(status.Conditions) > 0 && status.Conditions[0].Reason == reason
	}).Conditions[0]
}

// AwaitRollback waits until a rollback is complete.
func (s *Scenario) AwaitRollback() *spotdv1.Status {
	s.T.Helper()
	return s.Await("a rollback", func(status *spotdv1.Status) bool {
		return status.Phase == spotdv1.Status_RolledBack && status.Rollout == nil
	})
}

// AwaitGone waits until the request does not exist.
func (s *Scenario) AwaitGone() {
	s.T.Helper()
	s.Eventually("the request to go", func() bool { return s.Get() == nil })
}

// AwaitHook waits until some instances await a hook, and returns their ids.
func (s *Scenario) AwaitHook(hook spotdv1.Hook) (ids []string) {
	s.T.Helper()
	s.Eventually(hook.String(), func() bool {
		ids = s.Awaiting(hook)
		return len(ids) > 0
	})
	return ids
}

// Awaiting returns the ids of the instances that await a hook now.
func (s *Scenario) Awaiting(hook spotdv1.Hook) (ids []string) {
	s.T.Helper()
	for _, member := range s.Members() {
		if member.Awaiting == hook {
			ids = append(ids, member.Id)
		}
	}
	return ids
}
