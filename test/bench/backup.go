package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

// backup times a backup at rest, and then while a rollout of every request keeps the daemon's cores busy.
func backup(b *bench) {
	const (
		saved               = "backup.db"
		leastSize mebibytes = 52
	)
	file := specs("ec2-fleet", regionalFleets, 10)
	s := startSite(b, ec2sim.Instant).withWriters(file)
	for b.sizeOf(config.StateFile(s.daemon.StateDir)) < leastSize {
		share(1000, func(writer, _ int) { s.relabel(writer) })
	}
	s.awaitReady()

	backUp := func() time.Duration { return s.cli("backup", saved) }
	atRest := median(repeat(b.runs, backUp))
	note(fmt.Sprintf("spotcli backup of %v, at rest", b.sizeOf(filepath.Join(s.daemon.Dir, saved))), atRest)

	note("  as a rollout of every fleet starts", median(repeat(b.runs, func() time.Duration {
		file = strings.NewReplacer(image, otherImage, otherImage, image).Replace(file)
		s.daemon.WriteFile(specFile, file)
		s.cli("apply", "-f", specFile)
		defer s.awaitReady()
		return backUp()
	})))
}

func (b *bench) sizeOf(path string) mebibytes {
	info, err := os.Stat(path)
	b.must(err)
	return mebibytes(info.Size()) / (1 << 20)
}
