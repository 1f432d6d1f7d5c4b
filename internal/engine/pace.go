package engine

import "time"

const (
	minGap = 10 * time.Millisecond
	// The steady gap grows with a request's size, since so does the cost of reading it.
	minSteadyGap, maxSteadyGap = 250 * time.Millisecond, 2 * time.Second
	gapPerMember               = 10 * time.Millisecond
	quietShare                 = 5
)

// A pace says how soon a changing request is read again.
type pace struct {
	// lastAction is when a user or spotd last did something to it, and lastEvent when anything last happened.
	lastAction, lastEvent time.Time
	// changing is what the last decision said. Leaving rest counts as something happening.
	changing bool
}

func (p *pace) note(now time.Time, acted, happened, changing bool) {
	if acted {
		p.lastAction = now
	}
	if acted || happened || !p.changing {
		p.lastEvent = now
	}
	p.changing = changing
}

// gap starts short, in case EC2 is quick, and soon reaches the steady gap. It
// then grows with the quiet, so news is late by little and a long wait costs few calls.
func (p *pace) gap(now time.Time, members int) time.Duration {
	steady := min(max(time.Duration(members)*gapPerMember, minSteadyGap), maxSteadyGap)
	return max(min(3*now.Sub(p.lastAction), steady), now.Sub(p.lastEvent)/quietShare, minGap)
}

const (
	// An instance is ended only on a read that began less than minReadLife ago.
	// Where reads keep taking longer, that stretches, but not past EC2's own warning period.
	minReadLife, maxReadLife = 5 * time.Second, 2 * time.Minute
	// A read that is older than uselessReadAge, and has expired, is not even recorded.
	uselessReadAge = time.Minute
)

// readAge has the times that a request's last two reads took, from their start to their commit.
type readAge [2]time.Duration

func (r *readAge) note(age time.Duration) { r[0], r[1] = age, r[0] }

// expiry is on the wall clock, which also runs while the machine sleeps.
func (r *readAge) expiry(start time.Time) time.Time {
	return start.Round(0).Add(min(max(3*min(r[0], r[1]), minReadLife), maxReadLife))
}

func (r *readAge) isUseless(start, now time.Time) bool {
	return now.Round(0).Sub(start) > max(uselessReadAge, 3*min(r[0], r[1]))
}
