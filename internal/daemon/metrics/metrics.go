// Package metrics tells Prometheus what a daemon knows. Gauges are read from the
// store at each scrape and counters follow the event log, so the rest of spotd
// does no accounting, and a request's series go when it does.
package metrics

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/version"
)

// Metrics is one daemon's metrics. It is safe for concurrent use.
type Metrics struct {
	registry         *prometheus.Registry
	calls, throttles *prometheus.CounterVec
	latency          *prometheus.HistogramVec
	leading          prometheus.Gauge
}

// New returns metrics that know of no requests until Attach.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	register := promauto.With(registry)
	register.NewGauge(prometheus.GaugeOpts{
		Name: "spotd_build_info", Help: "Always 1; the label has the version.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	return &Metrics{
		registry: registry,
		leading: register.NewGauge(prometheus.GaugeOpts{
			Name: "spotd_leader", Help: "1 while this daemon is the one that acts on EC2.",
		}),
		calls: register.NewCounterVec(prometheus.CounterOpts{
			Name: "spotd_aws_calls_total", Help: "Attempts at AWS calls, by the error's code or OK.",
		}, []string{"region", "action", "code"}),
		throttles: register.NewCounterVec(prometheus.CounterOpts{
			Name: "spotd_aws_throttles_total", Help: "Attempts that AWS throttled.",
		}, []string{"region", "action"}),
		latency: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "spotd_aws_call_duration_seconds", Help: "How long AWS took to answer an attempt.",
			Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}, []string{"region", "action"}),
	}
}

// ObserveCall counts one attempt at an AWS call.
func (m *Metrics) ObserveCall(call aws.Call) {
	m.calls.WithLabelValues(call.Region, call.Action, cmp.Or(call.Code, "OK")).Inc()
	m.latency.WithLabelValues(call.Region, call.Action).Observe(call.Duration.Seconds())
	// The series starts at 0, or rate() would miss the first throttle.
	if throttles := m.throttles.WithLabelValues(call.Region, call.Action); call.Throttled {
		throttles.Inc()
	}
}

// SetLeading says whether this daemon acts on EC2.
func (m *Metrics) SetLeading(leading bool) { m.leading.Set(number(leading)) }

// Attach adds the metrics of a store's requests, and of the sweeps that read
// them. The function that it returns counts the events that follow the call of
// Attach, until its context ends.
func (m *Metrics) Attach(store *state.Store, sweeps func() map[string]time.Time) (count func(context.Context)) {
	events := newEventCounter(store)
	m.registry.MustRegister(&requests{store: store, sweeps: sweeps, events: events})
	return events.follow
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	return mux
}

func number(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
