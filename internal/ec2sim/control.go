package ec2sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// InterruptReason is why EC2 takes an instance back, as it ends the status codes of a Spot request.
type InterruptReason string

// The reasons for an interruption.
const (
	NoCapacity     InterruptReason = "no-capacity"
	Oversubscribed InterruptReason = "capacity-oversubscribed"
	ByPrice        InterruptReason = "by-price"
	// ByExperiment is AWS's own test of an interruption.
	ByExperiment InterruptReason = "by-experiment"
)

// Interrupt warns a Spot Instance, and reclaims it when the notice has run out.
// An instance that is set to hibernate does so at once.
func (s *Sim) Interrupt(instanceID string, notice time.Duration) error {
	return s.InterruptFor(instanceID, notice, NoCapacity)
}

// InterruptFor is [Sim.Interrupt] with a chosen reason.
func (s *Sim) InterruptFor(instanceID string, notice time.Duration, reason InterruptReason) error {
	if !slices.Contains([]InterruptReason{NoCapacity, Oversubscribed, ByPrice, ByExperiment}, reason) {
		return fmt.Errorf("reason must be %q, %q, %q or %q", NoCapacity, Oversubscribed, ByPrice, ByExperiment)
	}
	return s.withSpotInstance(instanceID, func(i *instance) {
		i.interruptReason = reason
		i.reclaim(notice, EndedByInterruption)
	})
}

// Rebalance advises that a Spot Instance is at risk.
func (s *Sim) Rebalance(instanceID string) error {
	return s.withSpotInstance(instanceID, func(i *instance) {
		i.region.publish(event{kind: rebalanceEvent, instanceID: i.id})
		if i.fleet != nil {
			i.fleet.memberAtRisk(i)
		}
	})
}

// ShutDown has a running instance shut itself down, as `shutdown -h now` does. It stops, unless its
// shutdown behaviour is to terminate or it is a Spot Instance that its user could not stop.
func (s *Sim) ShutDown(instanceID string) error {
	err := fmt.Errorf("there is no running instance %q", instanceID)
	s.locked(func() {
		for _, r := range s.regions {
			i, ok := r.instances.get(instanceID)
			if !ok || i.state() != Running {
				continue
			}
			if err = nil; i.shutdownBehavior(&i.status.current) == Stop {
				i.stop(EndedByShutdown)
			} else {
				i.terminate(EndedByShutdown)
			}
		}
	})
	return err
}

func (s *Sim) withSpotInstance(id string, act func(*instance)) error {
	if id == "" {
		return errors.New("instance_id is required")
	}
	err := fmt.Errorf("there is no live Spot Instance %q", id)
	s.locked(func() {
		for _, r := range s.regions {
			if i, ok := r.instances.get(id); ok && i.lifecycle == Spot && i.live() {
				act(i)
				err = nil
			}
		}
	})
	return err
}

// SetModifyTime sets how long fleets stay in modifying, from the next modify on.
func (s *Sim) SetModifyTime(d time.Duration) { s.locked(func() { s.modifyTime = d }) }

// HealthChecks is the state of a target group's health checks. The zero value is that they work.
type HealthChecks string

// The ways in which health checks give no answer.
const (
	HealthChecksOff    HealthChecks = "off"
	HealthChecksBroken HealthChecks = "broken" // they fail inside ELB
)

// TargetGroupSetup is how a target group differs from one that serves in every zone.
type TargetGroupSetup struct {
	ARN            string       `json:"arn"`
	NoLoadBalancer bool         `json:"no_load_balancer"`
	DisabledZones  []string     `json:"disabled_zones"`
	HealthChecks   HealthChecks `json:"health_checks"`
}

// SetTargetGroup replaces a target group's setup, for the targets that it has and for later ones.
func (s *Sim) SetTargetGroup(setup TargetGroupSetup) error {
	if !slices.Contains([]HealthChecks{"", HealthChecksOff, HealthChecksBroken}, setup.HealthChecks) {
		return fmt.Errorf("health_checks must be %q, %q or left out", HealthChecksOff, HealthChecksBroken)
	}
	const regionField = 3
	fields := strings.Split(setup.ARN, ":")
	if len(fields) <= regionField {
		return errors.New("arn must be a target group's ARN")
	}
	var err error
	s.locked(func() {
		var g *targetGroup
		if g, err = s.regionNamed(fields[regionField]).findTargetGroup(setup.ARN); err == nil {
			g.setup = setup
		}
	})
	return err
}

type modifyTime struct {
	Seconds *float64 `json:"seconds"`
}

func secondsOr(seconds *float64, fallback time.Duration) time.Duration {
	return time.Duration(valueOr(seconds, fallback.Seconds()) * float64(time.Second))
}

type instanceSignal struct {
	InstanceID    string          `json:"instance_id"`
	NoticeSeconds *float64        `json:"notice_seconds"`
	Reason        InterruptReason `json:"reason"`
}

type mountSetup struct {
	VolumeID string `json:"volume_id"`
	Mounted  bool   `json:"mounted"`
}

type denial struct {
	Actions []string `json:"actions"`
}

type roleSetup struct {
	Name   ServiceRole `json:"name"`
	Exists bool        `json:"exists"`
}

type eventSetup struct {
	Envelope Envelope `json:"envelope"`
}

// checked is a command whose body is checked first.
func checked[In interface{ check() error }](do func(In)) http.HandlerFunc {
	return command(func(in In) error {
		err := in.check()
		if err == nil {
			do(in)
		}
		return err
	})
}

func (s *Sim) controlHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /sim/calls", report(s.Calls))
	mux.Handle("GET /sim/world", report(s.World))
	mux.Handle("POST /sim/interrupt", command(func(in instanceSignal) error {
		return s.InterruptFor(in.InstanceID, secondsOr(in.NoticeSeconds, s.delays.Warning), cmp.Or(in.Reason, NoCapacity))
	}))
	mux.Handle("POST /sim/rebalance", command(func(in instanceSignal) error { return s.Rebalance(in.InstanceID) }))
	mux.Handle("POST /sim/shutdown", command(func(in instanceSignal) error { return s.ShutDown(in.InstanceID) }))
	mux.Handle("POST /sim/mount", command(func(in mountSetup) error { return s.SetMounted(in.VolumeID, in.Mounted) }))
	mux.Handle("POST /sim/capacity", checked(s.SetCapacity))
	mux.Handle("POST /sim/quota", checked(s.SetQuota))
	mux.Handle("POST /sim/metric", checked(s.SetMetric))
	mux.Handle("POST /sim/price", command(s.SetSpotPrice))
	mux.Handle("POST /sim/target-group", command(s.SetTargetGroup))
	mux.Handle("POST /sim/modify-time", command(func(in modifyTime) error {
		s.SetModifyTime(secondsOr(in.Seconds, s.delays.Modify))
		return nil
	}))
	mux.Handle("POST /sim/fault", checked(s.AddFault))
	mux.Handle("DELETE /sim/fault", report(func() none { s.ClearFaults(); return none{} }))
	mux.Handle("POST /sim/launch-failure", command(s.AddLaunchFailure))
	mux.Handle("DELETE /sim/launch-failure", report(func() none { s.ClearLaunchFailures(); return none{} }))
	mux.Handle("POST /sim/subnet", command(s.SetFreeAddresses))
	mux.Handle("POST /sim/image", command(s.SetImage))
	mux.Handle("POST /sim/history", command(s.AddHistory))
	mux.Handle("POST /sim/request-status", command(s.SetRequestStatus))
	mux.Handle("POST /sim/events", command(func(in eventSetup) error { return s.SetEnvelope(in.Envelope) }))
	mux.Handle("POST /sim/deny", command(func(in denial) error { return s.Deny(in.Actions...) }))
	mux.Handle("POST /sim/role", command(func(in roleSetup) error { return s.SetServiceRole(in.Name, in.Exists) }))
	mux.Handle("POST /sim/ebs-encryption", command(func(e EBSEncryption) error { s.SetEBSEncryption(e); return nil }))
	return mux
}

func report[Out any](get func() Out) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, get()) }
}

func command[In any](do func(In) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&in)
		if err == nil {
			err = do(in)
		}
		if err != nil {
			writeJSON(w, http.StatusBadRequest, map[string]string{"error": err.Error()})
			return
		}
		writeJSON(w, http.StatusOK, none{})
	}
}

func writeJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a caller that has left needs no answer
}
