package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPruningAsks(t *testing.T) {
	file := filepath.Join(t.TempDir(), "ci.yaml")
	if err := os.WriteFile(file, []byte("labels: {a: b}\n"+specText), 0o600); err != nil {
		t.Fatal(err)
	}
	deletes := func(impact string) string {
		return `plans{name:"old" action:ACTION_DELETE impact{removed_instances:2 ` + impact + `}}`
	}
	for _, tc := range []struct {
		name, flags, plans, answer, stderr string
		applies                            bool
	}{
		{name: "after the plan, and binds the apply to it", plans: deletes(""), answer: "y", stderr: "- old (", applies: true},
		{name: "and takes no for an answer", plans: deletes(""), answer: "n", stderr: "delete 1 request with 2 instances? [y/N] spotcli: nothing was changed"},
		{name: "nothing if nothing goes, and binds the apply to that", plans: `plans{name:"ci" action:ACTION_CREATE}`, applies: true},
		{name: "nothing that ends a protected instance", plans: deletes("protected_instances:1"), stderr: "add --end-protected"},
		{name: "about it with the flag", flags: "--end-protected", plans: deletes("protected_instances:1"), answer: "y", stderr: "ends 1 protected instance", applies: true},
		{name: "nothing that needs another's consent", flags: "--discard-disks=ci", plans: deletes("discards_disks:true"), stderr: "add --discard-disks"},
		{name: "after naming the volumes that it deletes", flags: "--discard-disks=old", plans: deletes(""), answer: "n", stderr: "vol-1 (/dev/xvdb) will be deleted"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			daemon := serve(t, replies{`Plan prune_selector:"a=b"`: refuse, "Plan": tc.plans + ` etag:"e"`, "GetSpotRequest": persistent, "Apply": applied}, refusal("INVALID"))
			var stdout, stderr strings.Builder
			code := Run(t.Context(), strings.Fields("--addr "+daemon.addr+" apply --prune -l a=b -f "+file+" "+tc.flags), terminal(t, tc.answer), &stdout, &stderr)
			_, sent, applies := strings.Cut(daemon.asked(), "Apply ")
			if !strings.Contains(stderr.String(), tc.stderr) || strings.Contains(stderr.String(), "[y/N]") != (tc.answer != "") ||
				applies != tc.applies || (code == 0) != applies || applies && lacks(sent, []string{`plan_etag:"e"`, `prune_selector:"a=b"`}) != "" {
				t.Errorf("exit %d\nstderr: %s\nasked: %s", code, &stderr, daemon.asked())
			}
		})
	}
}

func TestADaemonThatWouldIgnorePruningGetsNoFiles(t *testing.T) {
	for _, command := range []string{"plan", "apply"} {
		daemon := serve(t, replies{"Plan": `etag:"e"`, "Apply": applied}, nil)
		got := daemon.run(t, strings.Fields(command+" -f - --prune -l a=b --yes"), specText)
		if got.code != 1 || !strings.Contains(got.stderr, "too old for --prune") || strings.Contains(daemon.asked(), "spot_requests") {
			t.Errorf("%s: %+v after %s", command, got, daemon.asked())
		}
	}
}
