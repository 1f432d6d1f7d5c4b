package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spotd-project/spotd/internal/daemon/identity/certtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/harness"
)

var indentedFence = regexp.MustCompile("(?ms)^ *```\\w+\n(.*?)^ *```")

// TestThePipelineRecipe runs the recipe's own config and scripts, each job with its certificate.
func TestThePipelineRecipe(t *testing.T) {
	_, recipe, _ := strings.Cut(read(t, filepath.Join(harness.Root(t), "docs", "recipes.md")), "\n## A pipeline\n")
	recipe, _, _ = strings.Cut(recipe, "\n## ")
	blocks := indentedFence.FindAllStringSubmatch(recipe, -1)
	if len(blocks) != 3 {
		t.Fatalf("the recipe has %d blocks, want a config and two scripts", len(blocks))
	}
	config, onPullRequest, onMerge := blocks[0][1], blocks[1][1], blocks[2][1]

	authority := certtest.NewAuthority(t)
	server := authority.Issue(t, "spotd")
	sim := harness.StartSim(t, ec2sim.Options{})
	d := harness.NewDaemon(t, sim.URL, "--listen", "tcp://127.0.0.1:0", "--server-cert", server.CertFile, "--server-key", server.KeyFile, "--client-ca", authority.CertFile)
	d.WriteFile("config.yaml", config)
	d.Start()
	addr := d.AwaitLog(`listen=(tcp://\S+)`)

	// job wants a script to succeed, or else to fail with these words.
	job := func(caller, script, failure string) {
		t.Helper()
		cert, shell := authority.Issue(t, caller), exec.Command("sh", "-ec", script)
		shell.Dir = d.Dir
		shell.Env = append(slices.Clone(d.Env), "SPOTD_ADDR="+addr, "SPOTD_TLS_CA="+authority.CertFile, "SPOTD_TLS_CERT="+cert.CertFile, "SPOTD_TLS_KEY="+cert.KeyFile)
		if got := harness.Run(t, shell); (got.Code == 0) != (failure == "") || !strings.Contains(got.Stderr, failure) {
			t.Fatalf("%s ran\n%sand got %+v", caller, script, got)
		}
	}
	write := func(name, instanceType string) {
		d.WriteFile("specs/"+name+".yaml", "name: "+name+"\nlabels: {team: ci}\nspec: {instance_types: "+instanceType+", launch: {image: ami-00000000000000001, user_data: echo hello}}")
	}
	wantRunning := func(types ...string) {
		t.Helper()
		var running []string
		for _, i := range sim.LiveInstances() {
			running = append(running, i.InstanceType)
		}
		expect.Equal(t, "running", slices.Sorted(slices.Values(running)), types)
	}

	expect.Equal(t, "mkdir", os.Mkdir(filepath.Join(d.Dir, "specs"), 0o700), nil)
	write("web", "m5.large")
	write("old", "c5.large")
	job("ci-plan", onPullRequest, "")
	job("ci-plan", onMerge, "permission denied")
	wantRunning()
	job("ci-deploy", onMerge, "")
	wantRunning("c5.large", "m5.large")

	expect.Equal(t, "remove", os.Remove(filepath.Join(d.Dir, "specs", "old.yaml")), nil)
	write("web", "m5.xlarge")
	job("ci-plan", onPullRequest, "")
	if plan := read(t, filepath.Join(d.Dir, "plan.txt")); !strings.Contains(plan, "1 to change, 1 to delete") {
		t.Errorf("the reviewers see\n%s", plan)
	}
	job("ci-deploy", "spotcli scale old 2 --wait", "")
	job("ci-deploy", onMerge, "the stored request old has changed")
	wantRunning("c5.large", "c5.large", "m5.large")

	job("ci-plan", onPullRequest, "")
	job("ci-deploy", onMerge, "")
	wantRunning("m5.xlarge")

	d.WriteFile("plan.txt", "")
	job("ci-deploy", onMerge, "--plan-etag is empty")
	d.WriteFile("specs/web.yaml", "name: web\nspec: {capcity: 2}")
	job("ci-plan", onPullRequest, "did you mean capacity?")
}
