// Command bench measures real spotd binaries beside Terraform, etcd and the
// limits of the simulated EC2, and prints each ratio beside its target. A missed
// target is reported and is no failure. It needs Linux, and installs its peers
// with test/peers/install.sh. docs/performance.md says what each row measures.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spotd-project/spotd/test/internal/harness"
)

// A row is one experiment, which may report several figures.
type row struct {
	name, about string
	measure     func(*bench)
	hasPeer     bool
}

var targets = []row{
	{"plan", "100 Spot Fleets of 10 with no changes, beside Terraform", plan, true},
	{"release", "300 fleets of 20 with no rate limits, beside the last release", release, false},
	{"converge", "create and resize 100 Spot Fleets on the realistic profile", converge, true},
	{"scale", "one scale among 1,000 fleets, from the RPC to EC2", scale, false},
	{"warning", "interruptions among 1,000 fleets, from the warning to the call for a replacement", warning, false},
	{"sample", "a new value of a metric among 1,000 scaled fleets, from Prometheus to EC2", sample, false},
	{"protect", "protections from 64 clients", protect, false},
	{"rest", "1,000 fleets and 10,000 instances at rest", rest, false},
	{"cost", "a year of costs of 1,000 requests", costReports, false},
	{"quota", "1,000 fleets and 100,000 instances, beside a tenth of that", quota, false},
	{"updates", "durable updates from 64 clients, beside the last release", updates, false},
	{"watch", "events to many watchers, beside etcd", watch, true},
	{"backup", "a backup of 1,000 fleets and their events", backup, false},
}

// wide rows time every command. All but the first hold it to twelve times its time and memory at a tenth of the size.
var wide = []row{
	{"small", "commands on one fleet of 4 instances", route(oneFleet).alone(4), false},
	{"year", "commands on 1,000 fleets of 10 that are a year old", route(aYearOld).besideATenth(regionalFleets), false},
	{"fleet", "commands on one fleet of 5,000 instances", route(oneFleet).besideATenth(5000), false},
	{"pools", "commands on one fleet of 260 pools", route(manyPools).besideATenth(260), false},
	{"volumes", "commands on 1,000 Spot Instance requests with persistent volumes", route(volumes).besideATenth(1000), false},
	{"machines", "commands on 1,000 Spot Instance requests that keep their disks", route(machines).besideATenth(1000), false},
	{"hooks", "commands on 1,000 instances that wait for a signal", route(hooks).besideATenth(1000), false},
	{"import", "a Terraform state with 1,000 fleets", route(importState).besideATenth(regionalFleets), false},
}

func main() {
	log.SetFlags(0)
	names := flag.String("rows", "targets,wide", fmt.Sprintf("comma-separated `rows`: targets (%s) or wide (%s)", namesOf(targets), namesOf(wide)))
	runs := flag.Int("runs", 3, "take each median over `N` runs; quick measurements take 3 times as many")
	flag.Parse()
	if *runs < 1 || flag.NArg() > 0 {
		log.Fatal("bench: give at least 1 run, and no arguments; see -help")
	}
	rows, err := choose(*names)
	if err != nil {
		log.Fatal("bench: ", err)
	}

	b := &bench{scope: newScope(), runs: *runs}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { b.Fatalf("stopped by %v", <-signals) }()

	if slices.ContainsFunc(rows, func(r row) bool { return r.hasPeer }) {
		install := exec.Command(filepath.Join(harness.Root(b), "test", "peers", "install.sh"))
		install.Stderr = os.Stderr
		b.must(install.Run())
	}
	harness.BinDir(b)
	fmt.Println(describeMachine(b))
	start := time.Now()
	for _, r := range rows {
		fmt.Printf("\n%s: %s\n", r.name, r.about)
		b.within(r.measure)
	}
	fmt.Printf("\ntook %v\n", time.Since(start).Round(time.Second))
}

func namesOf(rows []row) string {
	return strings.Join(each(rows, func(r row) string { return r.name }), ", ")
}

func choose(names string) (rows []row, _ error) {
	sets := map[string][]row{"targets": targets, "wide": wide}
	for _, r := range slices.Concat(targets, wide) {
		sets[r.name] = []row{r}
	}
	for name := range strings.SplitSeq(names, ",") {
		if sets[name] == nil {
			return nil, fmt.Errorf("there is no row %q; -help lists them", name)
		}
		rows = append(rows, sets[name]...)
	}
	return rows, nil
}
