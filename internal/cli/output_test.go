package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOnlySpacesBetweenValuesAreDropped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune(`"\ ,é`)))).Draw(t, "texts")
		want, _ := json.Marshal(texts)
		spaced, _ := json.MarshalIndent(texts, "", " ")
		if got := withoutSpacing(bytes.ReplaceAll(spaced, []byte("\n"), nil)); !bytes.Equal(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestALongLogIsPrintedWholeAndInOrder(t *testing.T) {
	const total = 2345
	var log strings.Builder
	for i := range total {
		fmt.Fprintf(&log, `events{message:"number %d."}`, i)
	}
	daemon := serve(t, replies{"ListEvents": log.String()}, nil)
	for _, format := range []string{"text", "json"} {
		got := daemon.run(t, []string{"events", "-o", format}, "")
		lines := strings.Split(strings.TrimSuffix(got.stdout, "\n"), "\n")
		if got.code != 0 || len(lines) != total {
			t.Fatalf("%s: exit %d with %d lines: %s", format, got.code, len(lines), got.stderr)
		}
		for i, line := range lines {
			if !strings.Contains(line, fmt.Sprintf("number %d.", i)) {
				t.Fatalf("%s: line %d is %s", format, i, line)
			}
		}
	}
}
