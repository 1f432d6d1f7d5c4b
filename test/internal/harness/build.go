package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Root returns the directory that holds the repository.
func Root(t T) string {
	t.Helper()
	dir, err := root()
	must(t, err)
	return dir
}

// BinDir returns a directory with current builds of spotd, spotcli and ec2sim.
// They have the race detector if the caller does.
func BinDir(t T) string {
	t.Helper()
	dir, err := build()
	must(t, err)
	return dir
}

// ReleaseCommit is the last release, which stores format 1.
const ReleaseCommit = "b97c876"

var buildingRelease sync.Mutex

// ReleaseBinDir returns a directory with the last release's spotd and spotcli. It builds them from the repository's history, once.
func ReleaseBinDir(t T) string {
	t.Helper()
	return buildRelease(t, "release", "")
}

// UnlimitedReleaseBinDir is [ReleaseBinDir] with a thousand times the rate limits, for which that release has no flag.
func UnlimitedReleaseBinDir(t T) string {
	t.Helper()
	return buildRelease(t, "unlimited", `s/^func quotaOf(action string) quota {$/& q := documented(action); return quota{1000 * q.burst, 1000 * q.refill} }; func documented(action string) quota {/`)
}

// buildRelease first runs a sed script on the release's rate limiter.
func buildRelease(t T, name, edit string) string {
	t.Helper()
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	dir := filepath.Join(Root(t), ".tools", name+"-"+ReleaseCommit)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	const script = `git archive "$1" | tar -x -C "$2" && sed -i.orig -e "$4" "$2/internal/cloud/limiter.go" &&
		go -C "$2" build -o "$3.new/" ./cmd/spotd ./cmd/spotcli && mv "$3.new" "$3"`
	build := exec.Command("sh", "-c", script, "sh", ReleaseCommit, TempDir(t), dir, edit)
	build.Dir = Root(t)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", ReleaseCommit, err, out)
	}
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(goMod))), err
})

// build uses one directory for all test packages and runs, since Go does not
// link a binary again if it is up to date.
var build = sync.OnceValues(func() (string, error) {
	repo, err := root()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(repo); err != nil {
		return "", err
	}
	dir := filepath.Join(repo, ".tools", "harness", map[bool]string{false: "plain", true: "race"}[racing()])
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	return dir, Build(dir, "./cmd/...")
})

// Build is `go build -o output packages` in the repository, with the race
// detector if the caller has it.
func Build(output, packages string) error {
	repo, err := root()
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", racing()), "-buildvcs=false", "-ldflags=-w", "-o", output, packages)
	cmd.Dir = repo
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", packages, err, out)
	}
	return nil
}

func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// dependOnSources reads the product's directories. `go test` notes that, and so
// does not answer from its cache once a binary would have changed.
func dependOnSources(repo string) error {
	for _, name := range []string{"go.mod", "client", "cmd", "deploy", "examples/demo", "gen", "internal"} {
		err := filepath.WalkDir(filepath.Join(repo, name), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return err
		}
	}
	return nil
}
