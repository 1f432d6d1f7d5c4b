package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
)

// EC2 is what steps need of a [cloud.Region].
type EC2 = cloud.Writer

// A Step is one write to EC2.
type Step interface {
	// Run makes the call. Its outcome belongs in the request's next News.
	Run(ctx context.Context, ec2 EC2) Outcome

	attempt() attempt
	// settle records the outcome, whether or not the call failed.
	settle(p *pass, o Outcome)
}

// An Outcome is how a Step went.
type Outcome struct {
	// Err is nil if the step succeeded.
	Err *cloud.Error

	step    Step
	created cloud.Created
	// looked is set if a createStep got no further than looking.
	looked bool
}

// missed reports whether a call on many ids failed for this one.
func (o Outcome) missed(id string) bool {
	return o.Err != nil && (len(o.Err.Unknown) == 0 || slices.Contains(o.Err.Unknown, id))
}

// reached returns those of a call's ids for which it succeeded.
func (o Outcome) reached(ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), o.missed)
}

func outcome(step Step, err error) Outcome {
	o := Outcome{step: step}
	if err != nil && !errors.As(err, &o.Err) {
		o.Err = &cloud.Error{Class: cloud.Unavailable, Message: err.Error(), Ambiguous: true}
	}
	return o
}
