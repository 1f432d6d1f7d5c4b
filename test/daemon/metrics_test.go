package daemon

import (
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

const machines = `
name: dev
spec:
  kind: spot-instance
  interruption_behavior: stop
  instance_types: [m5.large]
  launch:
    image: ami-00000000000000001
    volumes: [{device: /dev/xvdb, size_gib: 10, persistent: true}]
---
name: job
spec:
  lifetime: job
  capacity: 2
  instance_types: [m5.large]
  launch: {image: ami-00000000000000001}
`

func fetch(t *testing.T, url string) string {
	t.Helper()
	response, err := http.Get(url)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", url, response.Status, body)
	}
	return string(body)
}

func TestMetricsFollowARequestsLife(t *testing.T) {
	t.Parallel()
	sim := harness.StartSim(t, ec2sim.Options{})
	d := harness.StartDaemon(t, sim.URL, "--metrics-listen", "127.0.0.1:0")
	url := d.AwaitLog(`metrics=(\S+)`)
	var seen string
	await := func(patterns ...string) {
		t.Helper()
		for _, pattern := range patterns {
			sample := regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, "WEB", `region="us-east-1",request="web"`) + "$")
			harness.Eventually(t, sample.String(), func() bool { seen = fetch(t, url); return sample.MatchString(seen) })
		}
	}

	sim.AddFault(ec2sim.Fault{Action: "CreateFleet", Code: "RequestLimitExceeded", Count: 1})
	d.Apply(web, "--wait")
	await(`spotd_leader 1`,
		`spotd_request_desired_capacity{WEB} 2`, `spotd_request_ready_capacity{WEB} 2`, `spotd_request_phase{phase="Ready",WEB} 1`,
		`spotd_request_spot_cost_dollars_per_hour{WEB} 0\.\d+`, `spotd_request_interruptions_total{WEB} 0`,
		`spotd_last_sweep_timestamp_seconds{region="us-east-1"} [1-9].*e\+09`,
		`spotd_aws_calls_total{action="CreateFleet",code="OK",region="us-east-1"} 1`,
		`spotd_aws_throttles_total{action="CreateFleet",region="us-east-1"} 1`,
		`spotd_aws_call_duration_seconds_count{action="CreateFleet",region="us-east-1"} 2`)

	await(`spotd_request_availability_ratio{WEB,window="30d"} 1`, `spotd_request_availability_objective_ratio{WEB} 0`, `spotd_request_hedge_capacity{cause="spare",WEB} 0`)

	must(t, sim.Interrupt(sim.LiveInstances()[0].ID, 0))
	await(`spotd_request_interruptions_total{WEB} 1`)

	d.Apply(strings.Replace(web, "00001", "00002", 1), "--wait")
	await(`spotd_request_rollouts_total{event="started",WEB} 1`, `spotd_request_rollouts_total{event="finished",WEB} 1`)

	d.Apply(strings.Replace(strings.Replace(web, "00001", "00002", 1), "capacity: 2", "capacity: 2\n  scaling: {max: 9}\n  max_hourly_cost: 12.5", 1), "--wait")
	d.MustCLI("protect", "web", sim.LiveInstances()[len(sim.LiveInstances())-1].ID, "--for", "1h")
	await(`spotd_request_max_capacity{WEB} 9`, `spotd_request_max_cost_dollars_per_hour{WEB} 12.5`, `spotd_request_protected_instances{WEB} 1`)

	d.Apply(machines, "--wait")
	d.MustCLI("stop", "dev", "--wait")
	await(`spotd_request_stopped_capacity{region="us-east-1",request="dev"} 1`, `spotd_request_phase{phase="Stopped",region="us-east-1",request="dev"} 1`,
		`spotd_request_persistent_volumes{region="us-east-1",request="dev",state="attached"} 1`,
		`spotd_request_job_units{outcome="left",region="us-east-1",request="job"} 2`, `spotd_request_job_units{outcome="overrun",region="us-east-1",request="job"} 0`)

	d.MustCLI("pause", "web")
	await(`spotd_request_condition{reason="paused",WEB} 1`)
	for _, file := range []string{"deploy/alerts.yaml", "docs/operating.md"} {
		for _, name := range regexp.MustCompile(`\bspotd_\w+`).FindAllString(readFile(t, filepath.Join(harness.Root(t), file)), -1) {
			if !strings.Contains(seen, "# TYPE "+name+" ") {
				t.Errorf("%s names %s, which spotd does not export", file, name)
			}
		}
	}

	d.MustCLI("resume", "web")
	d.MustCLI("delete", "web", "--yes", "--end-protected", "--wait")
	if left := fetch(t, url); strings.Contains(left, `request="web"`) {
		t.Errorf("the request's series outlive it:\n%s", left)
	}
}
