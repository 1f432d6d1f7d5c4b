package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

func perRequest(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("spotd_request_"+name, help, append([]string{"request", "region"}, labels...), nil)
}

var (
	statusGauges = map[*prometheus.Desc]func(*spotdv1.Status) float64{
		perRequest("desired_capacity", "The capacity that spotd aims at."):                func(s *spotdv1.Status) float64 { return float64(s.GetTargetCapacity()) },
		perRequest("ready_capacity", "The capacity that is ready and staying."):           (*spotdv1.Status).GetReadyCapacity,
		perRequest("running_capacity", "The capacity that is pending or running."):        (*spotdv1.Status).GetRunningCapacity,
		perRequest("stopped_capacity", "The capacity that is stopping or stopped."):       (*spotdv1.Status).GetStoppedCapacity,
		perRequest("on_demand_capacity", "The running capacity that is on-demand."):       (*spotdv1.Status).GetOnDemandCapacity,
		perRequest("fallback_capacity", "The running capacity that covers a shortage."):   (*spotdv1.Status).GetFallbackCapacity,
		perRequest("spot_cost_dollars_per_hour", "What the running Spot instances cost."): (*spotdv1.Status).GetHourlySpotCost,
		perRequest("rolling_out", "1 while instances are being replaced."):                func(s *spotdv1.Status) float64 { return number(s.GetRollout() != nil) },

		perRequest("boot_seconds", "The time from launch to ready that the objective goes by; 0 without one."): func(s *spotdv1.Status) float64 {
			return float64(s.GetOutlook().GetBootSeconds())
		},
		perRequest("assumed_on_demand_price_ratio", "How many times the Spot price on-demand is assumed to cost; 0 if nothing is assumed."): func(s *spotdv1.Status) float64 {
			return s.GetOutlook().GetAssumedOnDemandRatio()
		},
	}
	availability  = perRequest("availability_ratio", "The share of a window for which the target was ready.", "window")
	objective     = perRequest("availability_objective_ratio", "The spec's availability as a share; 0 without one.")
	hedge         = perRequest("hedge_capacity", "The spare or on-demand capacity that spotd asks for, by its cause.", "cause")
	scalingMax    = perRequest("max_capacity", "The spec's scaling.max; 0 without scaling.")
	totalCost     = perRequest("cost_dollars_per_hour", "What the running instances cost, Spot and on-demand together; absent while a price is unknown.")
	onDemandCost  = perRequest("on_demand_cost_dollars_per_hour", "What the running on-demand instances cost; absent while a price is unknown.")
	costCap       = perRequest("max_cost_dollars_per_hour", "The spec's max_hourly_cost; absent without one.")
	protected     = perRequest("protected_instances", "The instances that clients have protected.")
	jobUnits      = perRequest("job_units", "A job's units of work by how they ended, and those that are left. An interrupted one is run again.", "outcome")
	volumes       = perRequest("persistent_volumes", "The persistent volumes, by whether they are attached.", "state")
	phase         = perRequest("phase", "Always 1; the label has the phase.", "phase")
	condition     = perRequest("condition", "Always 1; there is a series for each thing that is wrong or worth knowing.", "reason")
	interruptions = perRequest("interruptions_total", "Instances that EC2 reclaimed.")
	rollouts      = perRequest("rollouts_total", "Rollouts that started, finished or were rolled back.", "event")

	lastSweep = prometheus.NewDesc("spotd_last_sweep_timestamp_seconds",
		"When the leader last read all of a region's requests with success.", []string{"region"}, nil)
)

// requests collects what the store and the engine say at the time of a scrape.
type requests struct {
	store  *state.Store
	sweeps func() map[string]time.Time
	events *eventCounter
}

// Describe sends nothing, which is how a collector says that its series vary.
func (*requests) Describe(chan<- *prometheus.Desc) {}

func (r *requests) Collect(out chan<- prometheus.Metric) {
	records, _ := r.store.Snapshot()
	for _, record := range records {
		r.collectRequest(out, record)
	}
	for region, at := range r.sweeps() {
		out <- prometheus.MustNewConstMetric(lastSweep, prometheus.GaugeValue, float64(at.UnixMilli())/1000, region)
	}
}

func (r *requests) collectRequest(out chan<- prometheus.Metric, record *state.Record) {
	request, status := record.Desired.GetRequest(), record.Progress.GetStatus()
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, kind, value, append([]string{request.GetName(), request.GetSpec().GetRegion()}, labels...)...)
	}
	counted := r.events.of(request.GetUid())
	send(interruptions, prometheus.CounterValue, counted.interruptions)
	send(rollouts, prometheus.CounterValue, counted.started, "started")
	send(rollouts, prometheus.CounterValue, counted.finished, "finished")
	send(rollouts, prometheus.CounterValue, counted.rolledBack, "rolled_back")
	if status.GetPhase() == spotdv1.Status_PHASE_UNSPECIFIED {
		return // The reconciler has yet to look at it.
	}
	for desc, read := range statusGauges {
		send(desc, prometheus.GaugeValue, read(status))
	}
	send(phase, prometheus.GaugeValue, 1, status.GetPhase().String())
	send(scalingMax, prometheus.GaugeValue, float64(request.GetSpec().GetScaling().GetMax()))
	send(protected, prometheus.GaugeValue, float64(len(record.ProtectedInstances(time.Now()))))
	for desc, charge := range map[*prometheus.Desc]*spotdv1.Charge{totalCost: status.HourlyCost, onDemandCost: status.HourlyOnDemandCost} {
		if charge != nil && charge.Dollars != nil {
			send(desc, prometheus.GaugeValue, charge.GetDollars())
		}
	}
	if limit, ok := spec.CostCap(request.GetSpec()); ok {
		send(costCap, prometheus.GaugeValue, limit)
	}
	share, _ := spec.Objective(request.GetSpec())
	send(objective, prometheus.GaugeValue, share)
	if uptime := record.Uptime(time.Now()); uptime != nil {
		send(availability, prometheus.GaugeValue, uptime.Day, "1d")
		send(availability, prometheus.GaugeValue, uptime.Week, "7d")
		send(availability, prometheus.GaugeValue, uptime.Month, "30d")
	}
	for cause, capacity := range hedgesByCause(status) {
		send(hedge, prometheus.GaugeValue, capacity, strings.ToLower(strings.TrimPrefix(cause.String(), "HEDGE_CAUSE_")))
	}
	for outcome, count := range unitsByOutcome(status) {
		send(jobUnits, prometheus.GaugeValue, float64(count), outcome)
	}
	for state, count := range volumesByState(status) {
		send(volumes, prometheus.GaugeValue, float64(count), state)
	}
	sent := map[spotdv1.Reason]bool{}
	for _, c := range status.GetConditions() {
		if !sent[c.GetReason()] {
			sent[c.GetReason()] = true
			send(condition, prometheus.GaugeValue, 1, strings.ToLower(strings.TrimPrefix(c.GetReason().String(), "REASON_")))
		}
	}
}

// hedgesByCause has every cause, so that a series falls to 0 and does not vanish.
func hedgesByCause(status *spotdv1.Status) map[spotdv1.HedgeCause]float64 {
	sums := map[spotdv1.HedgeCause]float64{}
	for cause := range spotdv1.HedgeCause_name {
		sums[spotdv1.HedgeCause(cause)] = 0
	}
	for _, h := range status.GetHedges() {
		sums[h.GetCause()] += h.GetCapacity()
	}
	delete(sums, spotdv1.HedgeCause_HEDGE_CAUSE_UNSPECIFIED)
	return sums
}

// unitsByOutcome is empty unless the request is a job.
func unitsByOutcome(status *spotdv1.Status) map[string]int32 {
	job := status.GetJob()
	if job == nil {
		return nil
	}
	return map[string]int32{"completed": job.Completed, "interrupted": job.Interrupted, "overrun": job.Overrun, "unknown": job.Unknown, "left": status.TargetCapacity}
}

// volumesByState is empty unless the request has persistent volumes.
func volumesByState(status *spotdv1.Status) map[string]int {
	if len(status.GetVolumes()) == 0 {
		return nil
	}
	attached := len(lists.Filter(status.Volumes, func(v *spotdv1.PersistentVolume) bool { return v.Instance != "" }))
	return map[string]int{"attached": attached, "detached": len(status.Volumes) - attached}
}
