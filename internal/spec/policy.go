package spec

import (
	"strconv"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Surge returns rollout.surge in units of capacity. A percentage rounds up, and
// is at least 1 unless it is 0%. With a fixed address or a persistent volume there is no room to surge,
// and a fleet has only what is left under EC2's limit on its target.
func Surge(s *spotdv1.Spec, capacity int32) int32 {
	if EndsBeforeReplacing(s) {
		return 0
	}
	surge, _ := parseSurge(s.GetRollout().GetSurge())
	units := surge.amount
	if surge.percent {
		units = max(1, (int64(capacity)*surge.amount+99)/100)
	}
	if s.Kind != spotdv1.Kind_KIND_SPOT_INSTANCE && s.CapacityUnit != spotdv1.CapacityUnit_CAPACITY_UNIT_MEMORY_MIB {
		units = min(units, max(0, MaxCapacity-int64(capacity)))
	}
	return int32(units)
}

// KeepsSuperseded reports whether a fleet replaces an instance that is at risk, and leaves it running.
func KeepsSuperseded(s *spotdv1.Spec) bool {
	return s.GetFleet().GetCapacityRebalance() && s.Fleet.RebalanceStrategy == spotdv1.RebalanceStrategy_REBALANCE_STRATEGY_LAUNCH
}

func endsSuperseded(s *spotdv1.Spec) bool {
	return s.GetFleet().GetCapacityRebalance() && !KeepsSuperseded(s)
}

func isOneTime(s *spotdv1.Spec) bool { return s.GetLifetime() == spotdv1.Lifetime_LIFETIME_ONE_TIME }

// IsJob reports whether each unit of capacity is a piece of work that is run once.
func IsJob(s *spotdv1.Spec) bool { return s.GetLifetime() == spotdv1.Lifetime_LIFETIME_JOB }

// LaunchesOnce reports whether the groups of s are one-time ones, in which EC2 replaces nothing.
func LaunchesOnce(s *spotdv1.Spec) bool { return isOneTime(s) || IsJob(s) }

// EndsBeforeReplacing reports whether an instance holds something that its replacement cannot do without.
func EndsBeforeReplacing(s *spotdv1.Spec) bool {
	return HasFixedAddress(s) || len(PersistentVolumes(s)) > 0
}

// AwaitsSignal reports whether a client must confirm that an instance is ready.
func AwaitsSignal(s *spotdv1.Spec) bool {
	ready := s.GetRollout().GetReady()
	return ready == spotdv1.Readiness_READINESS_SIGNAL || ready == spotdv1.Readiness_READINESS_STATUS_CHECKS_AND_SIGNAL
}

// AwaitsChecks reports whether an instance must pass its status checks and health checks to be ready.
func AwaitsChecks(s *spotdv1.Spec) bool {
	ready := s.GetRollout().GetReady()
	return ready == spotdv1.Readiness_READINESS_STATUS_CHECKS || ready == spotdv1.Readiness_READINESS_STATUS_CHECKS_AND_SIGNAL
}

func hibernates(s *spotdv1.Spec) bool {
	return s.GetInterruptionBehavior() == spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_HIBERNATE
}

// countsResources reports whether capacity is in vCPUs or in memory.
func countsResources(s *spotdv1.Spec) bool {
	u := s.GetCapacityUnit()
	return u == spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU || u == spotdv1.CapacityUnit_CAPACITY_UNIT_MEMORY_MIB
}

type surge struct {
	amount  int64
	percent bool
}

// parseSurge reads 0% as 0.
func parseSurge(text string) (surge, bool) {
	digits, percent := strings.CutSuffix(text, "%")
	n, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 31)
	if err != nil {
		return surge{}, false
	}
	return surge{int64(n), percent && n > 0}, true
}

func (s surge) String() string {
	text := strconv.FormatInt(s.amount, 10)
	if s.percent {
		text += "%"
	}
	return text
}

// Targets splits a spec's capacity into its Spot and its on-demand part.
func Targets(s *spotdv1.Spec) *statepb.Targets { return TargetsFor(s, s.GetCapacity()) }

// TargetsFor splits any capacity as the spec says.
func TargetsFor(s *spotdv1.Spec, capacity int32) *statepb.Targets {
	onDemand := min(s.GetOnDemandCapacity(), capacity)
	onDemand += int32((int64(capacity-onDemand)*int64(s.GetOnDemandPercent()) + 99) / 100) //nolint:gosec // at most capacity
	return &statepb.Targets{Spot: capacity - onDemand, OnDemand: onDemand}
}

// CostCap returns a spec's max_hourly_cost, in dollars, if it has one.
func CostCap(s *spotdv1.Spec) (limit float64, ok bool) {
	if s.GetMaxHourlyCost() == "" {
		return 0, false
	}
	limit, err := strconv.ParseFloat(s.GetMaxHourlyCost(), 64)
	return limit, err == nil
}
