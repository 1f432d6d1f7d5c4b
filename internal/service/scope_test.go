package service_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/service/servicetest"
	"github.com/spotd-project/spotd/internal/state"
)

func grant(role access.Role, selector string) access.Grant {
	if selector == "" {
		return access.Grant{Role: role}
	}
	return access.Grant{Role: role, Scope: expect.Must(access.ParseScope(selector))}
}

func ciCaller(role access.Role) access.Caller { return access.NewCaller("ci", grant(role, "team=ci")) }

func ofTeam(team string, r *spotdv1.SpotRequest) *spotdv1.SpotRequest {
	r.Labels = map[string]string{"team": team}
	return r
}

func (d daemon) as(grants ...access.Grant) context.Context {
	return servicetest.AsCaller(d.t.Context(), access.NewCaller("ci", grants...))
}

func (d daemon) asCI() context.Context { return d.as(grant(access.Admin, "team=ci")) }

func (d daemon) applyAs(ctx context.Context, r ...*spotdv1.SpotRequest) error {
	return errOf(d.Apply(ctx, &spotdv1.ApplyRequest{SpotRequests: r}))
}

func relabelOf(name, team string) *spotdv1.UpdateSpotRequestRequest {
	return updateOf(ofTeam(team, &spotdv1.SpotRequest{Name: name}), "labels.team")
}

func omits(t testing.TB, said any, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(fmt.Sprint(said), word) {
			t.Errorf("%q is in %v", word, said)
		}
	}
}

func TestARelabelNeedsAdminOnBothSides(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("build", 1)), ofTeam("web", fleet("site", 1)))
		ctx := d.as(grant(access.Admin, "team=ci"), grant(access.Operator, ""), grant(access.Planner, ""))
		for _, in := range []*spotdv1.UpdateSpotRequestRequest{relabelOf("build", "web"), relabelOf("site", "ci"), updateOf(fleet("build", 1), "labels"), updateOf(fleet("build", 1), "*")} {
			refused(t, errOf(d.UpdateSpotRequest(ctx, in)), "DENIED")
		}
		err := d.applyAs(ctx, ofTeam("ci", fleet("new", 1)), fleet("build", 1))
		mentions(t, err, "you are ci, with the roles admin of team=ci and operator and planner", `Apply takes admin for the labels that "build" would have`)
		expect.Equal(t, "the rest of a refused apply", d.Store.Get("new") == nil, true)

		more := &spotdv1.SpotRequest{Name: "build", Labels: map[string]string{"size": "big"}}
		expect.Must(d.UpdateSpotRequest(ctx, updateOf(more, "labels.size")))
		expect.Must(d.UpdateSpotRequest(d.as(grant(access.Admin, "team=ci"), grant(access.Admin, "team=web")), relabelOf("build", "web")))
	})
}

func TestEachGrantHoldsOnlyInItsOwnScope(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		request := func(team string) *spotdv1.SpotRequest { return ofTeam(team, fleet(team, 1, withUserData("secret"))) }
		teams := []string{"a", "b", "c", "d", "e"}
		d.apply(lists.Map(teams, request)...)
		ctx := d.as(grant(access.Admin, "team=a"), grant(access.Operator, "team=b"), grant(access.Planner, "team=c"), grant(access.Viewer, "team=d"))
		may := lists.Map(teams, func(team string) string {
			got, err := d.GetSpotRequest(ctx, &spotdv1.GetSpotRequestRequest{Name: team})
			var verbs []string
			for _, try := range []struct {
				verb   string
				worked bool
			}{
				{"see", err == nil},
				{"read", got.GetSpec().GetLaunch().GetUserData() == "secret"},
				{"plan", errOf(d.Plan(ctx, &spotdv1.PlanRequest{SpotRequests: requests(request(team))})) == nil},
				{"scale", errOf(d.UpdateSpotRequest(ctx, scaleOf(team, 2))) == nil},
				{"edit", errOf(d.UpdateSpotRequest(ctx, updateOf(request(team), "spec"))) == nil},
				{"apply", d.applyAs(ctx, request(team)) == nil},
			} {
				if try.worked {
					verbs = append(verbs, try.verb)
				}
			}
			return strings.Join(verbs, " ")
		})
		expect.Equal(t, "what the caller may", may, []string{"see read plan scale edit apply", "see scale", "see plan", "see", ""})
		expect.Equal(t, "pause all", expect.Must(d.Pause(ctx, &spotdv1.PauseRequest{All: true})).Names, []string{"a", "b"})
	})
}

func TestAPruneKeepsToTheScope(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		kept := ofTeam("ci", fleet("build", 1))
		d.apply(kept, ofTeam("ci", fleet("old", 1)), ofTeam("web", fleet("site", 1)), ofTeam("finance", fleet("payroll", 1)))
		viewer := grant(access.Viewer, "team=web")
		planned := expect.Must(d.Plan(d.as(grant(access.Planner, "team=ci"), viewer), &spotdv1.PlanRequest{SpotRequests: requests(kept), PruneSelector: "team"}))
		expect.Equal(t, "planned", lists.Map(planned.Plans, (*spotdv1.Plan).GetName), []string{"build", "old"})

		ctx := d.as(grant(access.Admin, "team=ci"), viewer)
		apply := &spotdv1.ApplyRequest{SpotRequests: requests(kept), PruneSelector: "team", PlanEtag: planned.Etag}
		refused(t, errOf(d.Apply(t.Context(), apply)), "STALE_ETAG") // An admin with no selector would prune more than was planned.
		expect.Must(d.Apply(ctx, apply))
		expect.Must(d.Apply(ctx, &spotdv1.ApplyRequest{SpotRequests: requests(kept), PruneSelector: "team=finance"}))
		records, _ := d.Store.Snapshot()
		expect.Equal(t, "deleted", lists.Map(lists.Filter(records, (*state.Record).Deleting), (*state.Record).Name), []string{"old"})
	})
}

func TestServerInfoListsTheGrants(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		for want, grants := range map[string][]access.Grant{
			"none [admin:team=ci]":   {grant(access.Viewer, "team=ci"), grant(access.Admin, "team=ci")},
			"viewer [admin:team=ci]": {grant(access.Viewer, ""), grant(access.Admin, "team=ci")},
			"operator [planner:]":    {grant(access.Planner, ""), grant(access.Operator, "")},
			"admin []":               {grant(access.Planner, "team=ci"), grant(access.Admin, "")},
		} {
			info := expect.Must(d.GetServerInfo(d.as(grants...), &spotdv1.GetServerInfoRequest{}))
			expect.Equal(t, "grants", fmt.Sprint(info.Role, " ", lists.Map(info.ScopedGrants, func(g *spotdv1.ScopedGrant) string { return g.Role + ":" + g.LabelSelector })), want)
		}
	})
}

func TestAPlannerPlansAndReadsNoUserData(t *testing.T) {
	run(t, options{}, func(t *testing.T, lost daemon) {
		lost.ready(fleet("old", 1, withUserData("secret of EC2")))
		adopter := fleet("old", 1, withUserData("given"))
		adopter.Adopt = []string{lost.get("old").Status.Groups[0].Id}
		lost.Stop()
		d := start(t, options{Sim: lost.Sim})
		d.ready(fleet("web", 1, withUserData("stored secret")))

		ctx, change := servicetest.As(t.Context(), access.Planner), requests(fleet("web", 1, withUserData("given")))
		planned := expect.Must(d.Plan(ctx, &spotdv1.PlanRequest{SpotRequests: change}))
		adoption, err := d.Plan(ctx, &spotdv1.PlanRequest{SpotRequests: requests(adopter), TakeOver: true})
		for _, said := range []string{planned.String(), fmt.Sprint(adoption, err), expect.Must(d.GetSpotRequest(ctx, &spotdv1.GetSpotRequestRequest{Name: "web"})).String()} {
			if omits(t, said, "secret"); !strings.Contains(said, "user_data") {
				t.Errorf("there is no user data to hide in %s", said)
			}
		}
		omits(t, expect.Must(d.Diagnose(ctx, &spotdv1.DiagnoseRequest{SpotRequests: append(change, adopter), TakeOver: true})), "secret")

		apply := &spotdv1.ApplyRequest{SpotRequests: change, PlanEtag: planned.Etag}
		refused(t, errOf(d.Apply(ctx, apply)), "DENIED")
		expect.Equal(t, "an admin's apply of that plan", errOf(d.Apply(t.Context(), apply)), nil)
	})
}

func TestAPlannerCannotInventRegionsWithoutEnd(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		in := &spotdv1.PlanRequest{}
		for i := range 101 {
			in.SpotRequests = append(in.SpotRequests, fleet(fmt.Sprint("r", i), 1, func(s *spotdv1.Spec) { s.Region = new(fmt.Sprintf(" %c%c-east-1", 'a'+i/26, 'a'+i%26)) }))
		}
		refused(t, errOf(d.Plan(servicetest.As(t.Context(), access.Planner), in)), "LIMIT")
	})
}

// An interposer runs a function, once, before the next call to AWS.
type interposer struct {
	http.RoundTripper
	next atomic.Pointer[func()]
}

func (i *interposer) RoundTrip(r *http.Request) (*http.Response, error) {
	if do := i.next.Swap(nil); do != nil {
		(*do)()
	}
	return i.RoundTripper.RoundTrip(r)
}

func TestTheScopeIsCheckedAtTheCommit(t *testing.T) {
	for _, name := range []string{"build", "new"} {
		synctest.Test(t, func(t *testing.T) {
			sim := ec2sim.New(ec2sim.Options{})
			aws := &interposer{RoundTripper: sim.Client().Transport}
			d := start(t, options{Sim: sim, AWS: &http.Client{Transport: aws}, NoEngine: true})
			d.apply(ofTeam("ci", fleet("build", 1)))
			// While the scoped apply looks up its image, the name passes to another team.
			aws.next.Store(new(func() { d.apply(ofTeam("web", fleet(name, 1))) }))
			refused(t, d.applyAs(d.asCI(), ofTeam("ci", fleet(name, 1, withImage(image2)))), "EXISTS")
			got := d.get(name)
			expect.Equal(t, "the request", got.Labels["team"]+" "+got.Spec.Launch.GetImage(), "web "+image1)
		})
	}
}

func TestAScopedCallerHasRequestIDsOfItsOwn(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("build", 1)), ofTeam("web", fleet("site", 1)))
		apply := &spotdv1.ApplyRequest{SpotRequests: requests(ofTeam("web", fleet("site", 2))), RequestId: "1"}
		expect.Must(d.Apply(t.Context(), apply))
		refused(t, errOf(d.Apply(d.asCI(), apply)), "DENIED")

		pause := &spotdv1.PauseRequest{All: true, RequestId: "2"}
		expect.Equal(t, "paused by an admin", expect.Must(d.Pause(t.Context(), pause)).Names, []string{"build", "site"})
		expect.Equal(t, "its replay", expect.Must(d.Pause(d.asCI(), pause)).Names, nil)

		resume := &spotdv1.ResumeRequest{All: true, RequestId: "2"}
		for range 2 {
			expect.Equal(t, "resumed under the same id", expect.Must(d.Resume(d.asCI(), resume)).Names, []string{"build"})
		}
		web := servicetest.AsCaller(t.Context(), access.NewCaller("web", grant(access.Admin, "team=web")))
		expect.Equal(t, "resumed by another team", expect.Must(d.Resume(web, resume)).Names, []string{"site"})

		// A retry may come after a restart with other grants.
		scale := scaleOf("build", 5)
		scale.RequestId = "3"
		expect.Must(d.UpdateSpotRequest(d.asCI(), scale))
		expect.Equal(t, "the spec in a reply to one who no longer sees it", expect.Must(d.UpdateSpotRequest(d.as(grant(access.Admin, "team=qa")), scale)).Spec, nil)
	})
}

func TestATailCountsOnlyTheScope(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("a", 1)), ofTeam("ci", fleet("b", 1)), ofTeam("web", fleet("c", 1)), ofTeam("ci", fleet("d", 1)), ofTeam("web", fleet("e", 1)))
		page := expect.Must(d.ListEvents(d.asCI(), &spotdv1.ListEventsRequest{Tail: new(int32(2))}))
		expect.Equal(t, "names", lists.Map(page.Events, (*spotdv1.Event).GetName), []string{"b", "d"})
	})
}

func TestAWatchFollowsARelabel(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("build", 1)), ofTeam("finance", fleet("payroll", 1)), fleet("spare", 1))
		cursor := d.watch(&spotdv1.WatchRequest{}).snapshot.Cursor
		for _, in := range []*spotdv1.UpdateSpotRequestRequest{
			updateOf(ofTeam("finance", fleet("build", 1, withImage(image2))), "*"), scaleOf("build", 2), relabelOf("payroll", "audit"), relabelOf("spare", "ci"), scaleOf("spare", 2),
		} {
			expect.Must(d.update(in))
		}
		watch := func(in *spotdv1.WatchRequest) (told []string, _ error) {
			ctx, cancel := context.WithTimeout(d.asCI(), time.Minute)
			defer cancel()
			in.Cursor = cursor
			for stream := expect.Must(d.Watch(ctx, in)); ; {
				response, err := stream.Recv()
				if err != nil {
					return told, err
				}
				omits(t, response, "finance", image2)
				for _, e := range response.Events {
					told = append(told, e.Name+" "+strings.TrimPrefix(e.Type.String(), "EVENT_TYPE_"))
				}
			}
		}
		told, _ := watch(&spotdv1.WatchRequest{})
		expect.Equal(t, "events", told, []string{"build DELETED", "spare UPDATED", "spare UPDATED"})
		told, _ = watch(&spotdv1.WatchRequest{Names: []string{"spare"}})
		expect.Equal(t, "events by name", told, []string{"spare UPDATED", "spare UPDATED"})
		told, err := watch(&spotdv1.WatchRequest{WithInstances: true})
		expect.Equal(t, "events before a new snapshot is due", told, []string{"build DELETED"})
		refused(t, err, "CURSOR_EXPIRED")
	})
}

func TestErrorsDoNotTellOfOtherTeams(t *testing.T) {
	run(t, options{NoEngine: true, Ceilings: admission.Ceilings{PerRequest: 90, Total: 100}}, func(t *testing.T, d daemon) {
		address := func(s *spotdv1.Spec) { s.ElasticIps = []string{"eipalloc-00000000000000001"} }
		d.apply(ofTeam("finance", fleet("payroll", 1, address)), ofTeam("finance", fleet("ledger", 76)), ofTeam("ci", fleet("build", 0)))

		err := d.applyAs(d.asCI(), ofTeam("ci", fleet("build", 1, address)))
		refused(t, err, "INVALID", "spot_requests[0].spec.elastic_ips")
		omits(t, err, "payroll")

		hold := &spotdv1.HoldTargetRequest{Name: "build", Capacity: new(int32(50)), Duration: durationpb.New(time.Hour)}
		mentions(t, errOf(d.HoldTarget(t.Context(), hold)), "127")
		for _, err := range []error{errOf(d.UpdateSpotRequest(d.asCI(), scaleOf("build", 50))), errOf(d.HoldTarget(d.asCI(), hold))} {
			refused(t, err, "LIMIT")
			omits(t, err, "127")
		}
		mentions(t, errOf(d.UpdateSpotRequest(d.asCI(), scaleOf("build", 95))), "the ceiling for one request is 90")
	})
}

func TestAScopedAdminIsNotToldOfStrays(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(ofTeam("finance", fleet("payroll", 1)))
		id := d.get("payroll").Status.Groups[0].Id
		d.Options.NoEngine = true
		d.Restart()
		expect.NoError(t, d.Store.Update(t.Context(), func(tx *state.Tx) error { tx.Delete("payroll"); return nil }))
		d.Inventory.ReportStrays(t.Context())
		mentions(t, d.tryApply(fleet("payroll", 1)), id)
		err := d.applyAs(d.asCI(), ofTeam("ci", fleet("payroll", 1)))
		refused(t, err, "INVALID", "spot_requests[0].name")
		omits(t, err, id)
	})
}

func TestAScopedAdminKeepsAFileThatOnceAdopted(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		web := ofTeam("ci", d.outsideFleet(""))
		refused(t, d.applyAs(d.asCI(), web), "DENIED")
		d.ready(web)
		web.Spec.Capacity = new(int32(3))
		expect.NoError(t, d.applyAs(d.asCI(), web))
	})
}

func TestAScopedAdminTakesUpNoLeftVolumes(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		volume := func(device string) func(*spotdv1.Spec) {
			return func(s *spotdv1.Spec) {
				s.Launch.Volumes = append(s.Launch.Volumes, &spotdv1.Volume{Device: &device, SizeGib: new(int32(8)), Persistent: new(true)})
			}
		}
		data := volume("/dev/xvdb")
		d.ready(ofTeam("finance", fleet("db", 1, data)))
		expect.NoError(t, d.delete(&deletion{Name: "db"}))
		d.AwaitGone("db")

		refused(t, d.applyAs(d.asCI(), ofTeam("ci", fleet("db", 1, data))), "INVALID", "spot_requests[0].name")
		expect.NoError(t, d.applyAs(d.asCI(), ofTeam("ci", fleet("db", 0, volume("/dev/xvdc"))), ofTeam("ci", fleet("cache", 1, data))))
		later := ofTeam("ci", fleet("db", 0, volume("/dev/xvdc"), data))
		refused(t, d.applyAs(d.asCI(), later), "INVALID", "spot_requests[0].name")

		d.apply(later)
		expect.Equal(t, "a scale once an admin has handed them over", errOf(d.UpdateSpotRequest(d.asCI(), scaleOf("db", 1))), nil)
	})
}

func TestAScopedAdminBorrowsNothingOfOtherTeams(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		balanced := func(s *spotdv1.Spec) {
			s.Fleet = &spotdv1.Fleet{TargetGroups: []string{"arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/demo/0000000000000001"}}
		}
		classic := func(s *spotdv1.Spec) {
			s.Kind, s.Fleet = spotdv1.Kind_KIND_SPOT_FLEET, &spotdv1.Fleet{IamFleetRole: new(simtest.FleetRole), LoadBalancers: []string{"demo"}}
		}
		d.ready(ofTeam("web", fleet("site", 1, balanced)), ofTeam("web", fleet("shop", 1, classic)))
		template := func(s *spotdv1.Spec) {
			s.Launch, s.LaunchTemplate = nil, &spotdv1.LaunchTemplate{Id: new(d.Store.Get("site").Progress.TemplateId)}
		}
		for field, change := range map[string]func(*spotdv1.Spec){"fleet.target_groups": balanced, "fleet.load_balancers": classic, "launch_template": template} {
			r := ofTeam("ci", fleet(strings.ReplaceAll(field, "_", "-"), 0, change))
			err := d.applyAs(d.asCI(), r)
			refused(t, err, "INVALID", "spot_requests[0].spec."+field)
			omits(t, err, "site", "shop")

			d.apply(r)
			grown := proto.CloneOf(r)
			grown.Spec.Capacity = new(int32(1))
			expect.Equal(t, "a change once an admin has shared it", d.applyAs(d.asCI(), grown), nil)
		}
	})
}
