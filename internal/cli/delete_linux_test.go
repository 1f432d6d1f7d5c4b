package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
)

// terminal returns a terminal on which a line has been typed.
func terminal(t *testing.T, line string) *os.File {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, tty, err := pty.Open()
	check(err)
	t.Cleanup(func() { keyboard.Close(); tty.Close() })
	_, err = fmt.Fprintln(keyboard, line)
	check(err)
	return tty
}

func TestDeleteAsks(t *testing.T) {
	const lasting = `interruption_behavior:INTERRUPTION_BEHAVIOR_STOP`
	const protected = `instances{id:"i-1" protection_end_time{seconds:99999999999}}`
	for _, tc := range []struct {
		name, flags, spec, status, instances, answer string
		stderr                                       string
		sent                                         string // the delete, if there is one
	}{
		{name: "after naming the volumes", instances: withVolume, answer: "n", stderr: "vol-1 will outlive i-1\nvol-0 was left by an earlier instance\n"},
		{name: "and a yes is no consent for disks", instances: withVolume, answer: "y", stderr: "end its 1 instance? [y/N]", sent: `name:"ci"etag:"e"request_id`},
		{name: "about lasting disks", flags: "--discard-disks", spec: lasting, instances: withVolume, answer: "y", stderr: "whose disks were meant to last? [y/N]", sent: `name:"ci"etag:"e"discard_disks:true`},
		{name: "after naming what it keeps", status: persistent, answer: "n", stderr: "vol-1 (/dev/xvdb) will be kept"},
		{name: "after naming what it deletes", flags: "--discard-disks", status: persistent, answer: "n", stderr: "vol-1 (/dev/xvdb) will be deleted"},
		{name: "if no lasting disk is left", spec: lasting, answer: "y", stderr: "end its 0 instances? [y/N]", sent: `name:"ci"etag:"e"request_id`},
		{name: "nothing that needs the flag", spec: lasting, instances: withVolume, stderr: "add --discard-disks"},
		{name: "nothing that ends a protected instance", instances: protected, stderr: "add --end-protected"},
		{name: "after naming the protected", flags: "--end-protected", instances: protected, answer: "y", stderr: "i-1 is protected for", sent: `name:"ci"etag:"e"request_id`},
		{name: "nothing that needs a release", flags: "--keep-instances", spec: lasting, instances: withVolume, stderr: "spotcli release ci"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			daemon := serve(t, replies{"GetSpotRequest": `name:"ci" etag:"e" spec{` + tc.spec + `}` + tc.status, "ListInstances": tc.instances, "ListStrays": strays, "DeleteSpotRequest": ci}, nil)
			var stdout, stderr strings.Builder
			code := Run(t.Context(), strings.Fields("--addr "+daemon.addr+" delete ci "+tc.flags), terminal(t, tc.answer), &stdout, &stderr)
			_, sent, deleted := strings.Cut(daemon.asked(), "DeleteSpotRequest ")
			if !strings.Contains(stderr.String(), tc.stderr) || strings.Contains(stderr.String(), "[y/N]") != (tc.answer != "") ||
				deleted != (tc.sent != "") || (code == 0) != deleted || !strings.HasPrefix(sent, tc.sent) {
				t.Errorf("exit %d\nstderr: %s\nasked: %s", code, &stderr, daemon.asked())
			}
		})
	}
}
