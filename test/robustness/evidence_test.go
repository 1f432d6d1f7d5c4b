package robustness

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

// Evidence is the whole record of a world.
type evidence struct {
	// From the users and watchers.
	lives   map[string]life
	stuck   map[string]error
	watches []watch
	// From EC2.
	world        ec2sim.World
	calls        []ec2sim.Call
	shortages    []shortage
	downtimes    []downtime
	terminations map[string]termination
	// From spotd.
	log []*spotdv1.Event
}

// A file is the evidence on one request.
type file struct {
	*holding
	name   string
	life   life
	events []*spotdv1.Event
	// shortages are those of the whole world.
	shortages []shortage
}

func (e *evidence) files() (files []file) {
	holdings := byRequest(e.world)
	names := slices.Concat(slices.Collect(maps.Keys(holdings)), slices.Collect(maps.Keys(e.lives)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		events := slices.DeleteFunc(slices.Clone(e.log), func(event *spotdv1.Event) bool { return event.Name != name })
		files = append(files, file{cmp.Or(holdings[name], &holding{}), name, e.lives[name], events, e.shortages})
	}
	return files
}

// told counts the events of a type about a group or an instance, or with no id, about the request.
func (f file) told(kind spotdv1.EventType, id string) int {
	return count(f.events, func(e *spotdv1.Event) bool {
		return e.Type == kind && cmp.Or(e.GetGroup().GetId(), e.GetInstance().GetId()) == id
	})
}

func (f file) gone() bool { return f.told(spotdv1.EventType_EVENT_TYPE_DELETED, "") > 0 }

const clock = "15:04:05.000"

var tellingParam = regexp.MustCompile(`ClientToken|TargetCapacity$|InstanceCount|Id(\.\d+)?$|s\.1\..*\.Version$`)

// story sets out, in order of time, what a request's user asked, spotd said and EC2 did.
func (e *evidence) story(name string) string {
	files := e.files()
	f := files[slices.IndexFunc(files, func(f file) bool { return f.name == name })]
	var lines []string
	add := func(at time.Time, who, format string, args ...any) {
		if !at.IsZero() {
			lines = append(lines, fmt.Sprintf("%s %-5s %s", at.UTC().Format(clock), who, fmt.Sprintf(format, args...)))
		}
	}
	for _, c := range f.life {
		add(c.sent, "user", "%v", c)
		add(c.acknowledged, "user", "is told generation %d", c.generation)
		add(c.rested, "user", "sees it at rest")
	}
	for _, event := range f.events {
		add(event.Time.AsTime(), "spotd", "%s", event.Message)
	}
	for _, i := range f.instances {
		for _, run := range i.Runs {
			add(run.LaunchedAt, "ec2", "%s starts %s (%s %s in %s, weight %v, %s)", i.GroupID, i.ID, i.Lifecycle, i.InstanceType, i.Zone, i.Weight, i.UserData)
			add(run.ReadyAt, "ec2", "%s passes its checks", i.ID)
			add(run.WarnedAt, "ec2", "%s is warned", i.ID)
			if !run.EndedAt.Equal(i.EndedAt) {
				add(run.EndedAt, "ec2", "%s is stopped by %s", i.ID, run.EndedBy)
			}
		}
		add(i.EndedAt, "ec2", "%s is ended by %s", i.ID, i.EndedBy)
	}
	for _, fleet := range f.fleets {
		for _, s := range fleet.Settings {
			add(s.AppliedAt, "ec2", "%s has %d pools and a target of %d, %d of it on demand", fleet.ID, s.PoolCount, s.Target, s.OnDemandTarget)
		}
	}
	for _, s := range e.shortages {
		if len(f.life) > 0 && slices.Contains(f.life[0].instanceTypes(), s.pool.InstanceType) {
			add(s.from, "ec2", "is short of %s in %s until %s", s.pool.InstanceType, cmp.Or(s.pool.Zone, "any zone"), stamp(s.to))
		}
	}
	for _, d := range e.downtimes {
		add(d.signalled, "spotd", "is asked to stop")
		add(d.from, "spotd", "ends %s a %s for %s, and is down until %s", d.side, d.killedAt.action, d.killedAt.request, stamp(d.to))
	}
	ids := append(f.ids(), name)
	for _, call := range e.calls {
		if !call.IsWrite() {
			continue
		}
		var params []string
		ours := false
		for key, value := range call.Params {
			if ours = ours || slices.Contains(ids, value); tellingParam.MatchString(key) && !strings.HasPrefix(value, "subnet-") {
				params = append(params, key[strings.LastIndex(strings.TrimRight(key, ".0123456789"), ".")+1:]+"="+value)
			}
		}
		if slices.Sort(params); ours {
			add(call.At, "call", "%s %v: %d %s lost=%t", call.Action, params, call.Status, call.Code, call.Lost)
		}
	}
	slices.SortStableFunc(lines, func(a, b string) int { return strings.Compare(a[:len(clock)], b[:len(clock)]) })
	return strings.Join(lines, "\n")
}
