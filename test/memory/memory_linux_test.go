//go:build !race

package memory

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/test/internal/harness"
)

const largeInput = 60 << 20

// encodedAt returns an input that has a value some number of times at a path such as "spot_requests.spec.pools".
func encodedAt(md protoreflect.MessageDescriptor, path, value string, times int) []byte {
	name, rest, deeper := strings.Cut(path, ".")
	fd, number := md.Fields().ByName(protoreflect.Name(name)), protowire.Number(999)
	if fd != nil {
		number = fd.Number()
	}
	tag := protowire.AppendTag(nil, number, protowire.BytesType)
	if deeper {
		return protowire.AppendBytes(tag, encodedAt(fd.Message(), rest, value, times))
	}
	return bytes.Repeat(protowire.AppendString(tag, value), times)
}

func manyRequests(n int, change func(i int, s *spotdv1.Spec)) (requests []*spotdv1.SpotRequest) {
	for i := range n {
		s := &spotdv1.Spec{Capacity: new(int32(0)), InstanceTypes: []string{"m5.large"}, Launch: &spotdv1.Launch{Image: new("ami-00000000000000001")}}
		change(i, s)
		requests = append(requests, &spotdv1.SpotRequest{Name: fmt.Sprint("r", i), Spec: s})
	}
	return requests
}

// manyTypes are x86 types that the simulator offers in each of manyZones.
func manyTypes() (types []string) {
	for family := range strings.FieldsSeq("m5 m5a m5d m6i m6a m7i c5 c5a c6i c6a c7i r5 r6i") {
		types = append(types, family+".large", family+".xlarge", family+".2xlarge")
	}
	for size := range strings.FieldsSeq("nano micro small medium large xlarge") {
		types = append(types, "t3."+size, "t3a."+size)
	}
	return types
}

var manyZones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}

func withEntries(s *spotdv1.Spec, change func(i int, p *spotdv1.Pool)) {
	for _, name := range manyTypes() {
		for _, zone := range manyZones {
			s.Pools = append(s.Pools, &spotdv1.Pool{InstanceTypes: []string{name}, Zones: []string{zone}})
			change(len(s.Pools), s.Pools[len(s.Pools)-1])
		}
	}
}

func numbered(n int, value string) map[string]string {
	m := map[string]string{}
	for i := range n {
		m[fmt.Sprint("k", i)] = value
	}
	return m
}

// A measuredDaemon is a fresh process, whose peak memory is checked when the test ends.
type measuredDaemon struct {
	t    *testing.T
	conn *grpc.ClientConn
}

func startMeasured(t *testing.T) measuredDaemon {
	d := harness.StartDaemon(t, harness.StartSim(t, ec2sim.Options{}).URL)
	conn, err := grpc.NewClient(d.Addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(client.MaxMessageSize)))
	if err != nil {
		t.Fatal(err)
	}
	before := statusOf(t, d)
	t.Cleanup(func() {
		conn.Close()
		after := statusOf(t, d)
		// The pages of the state file that the engine goes on to touch are the kernel's cache.
		own := after.VmHWM - (max(after.RssFile, before.RssFile) - before.RssFile)
		if t.Logf("peak: %d MiB, or %d without the state file", after.VmHWM>>20, own>>20); own > 512<<20 {
			t.Errorf("the daemon reached %d MiB", own>>20)
		}
	})
	return measuredDaemon{t, conn}
}

func statusOf(t *testing.T, d *harness.Daemon) procfs.ProcStatus {
	process, err := procfs.NewProc(d.PID())
	if err != nil {
		t.Fatal(err)
	}
	memory, err := process.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	return memory
}

func (d measuredDaemon) call(method string, in proto.Message, want codes.Code) {
	d.t.Helper()
	err := d.conn.Invoke(d.t.Context(), "/spotd.v1.SpotRequestService/"+method, in, &emptypb.Empty{})
	if status.Code(err) != want || len(status.Convert(err).Message()) > 4<<10 {
		d.t.Errorf("%s: got %.500v, want %v", method, fmt.Sprint(err), want)
	}
}

func TestNoMessageTakesMuchMemoryToRefuse(t *testing.T) {
	methods := spotdv1.File_spotd_v1_service_proto.Services().Get(0).Methods()
	const tooLarge, invalid = codes.ResourceExhausted, codes.InvalidArgument
	for _, tc := range []struct {
		method, path, value string
		times               int
		want                codes.Code
	}{
		{"Plan", "spot_requests", "", largeInput / 2, tooLarge},
		{"Plan", "spot_requests", "", 600_000, tooLarge},
		{"Apply", "spot_requests.spec.pools", "", largeInput / 3, tooLarge},
		{"Apply", "spot_requests.spec.pools", "\x42\x00", 320_000, invalid},
		{"Apply", "spot_requests.spec.pools.launch.volumes", "", 640_000, invalid},
		{"Apply", "spot_requests.status.conditions", "", largeInput / 2, tooLarge},
		{"Apply", "spot_requests.spec.zones", strings.Repeat("a,", largeInput/2), 1, tooLarge},
		{"Apply", "spot_requests.spec.zones", strings.Repeat("a,", 2_400_000), 1, invalid},
		{"CreateSpotRequest", "spot_request.labels", "", largeInput / 2, tooLarge},
		{"CreateSpotRequest", "spot_request.spec.launch.user_data_base64", strings.Repeat("\xff", largeInput), 1, invalid},
		{"CreateSpotRequest", "spot_request.spec.unknown", strings.Repeat("x", 1000), largeInput / 1000, tooLarge},
		{"UpdateSpotRequest", "update_mask.paths", "", largeInput / 2, tooLarge},
		{"GetSpotRequest", "unknown", "", largeInput / 3, tooLarge},
		{"Watch", "names", "", largeInput / 2, tooLarge},
		{"Inspect", "ids", strings.Repeat("\x01", largeInput), 1, invalid},
	} {
		t.Run(fmt.Sprint(tc.method, " ", tc.path, " x", tc.times), func(t *testing.T) {
			in := &emptypb.Empty{}
			in.ProtoReflect().SetUnknown(encodedAt(methods.ByName(protoreflect.Name(tc.method)).Input(), tc.path, tc.value, tc.times))
			startMeasured(t).call(tc.method, in, tc.want)
		})
	}
}

func TestTheMemoryLimitFollowsTheCeilingUnlessItIsSet(t *testing.T) {
	for _, tc := range []struct {
		env, ceiling string
		want         float64
	}{
		{"", "10000", 300 << 20},
		{"", "1048576", 3 << 30},
		{"24MiB", "1048576", 24 << 20},
	} {
		d := harness.NewSandbox(t, "--metrics-listen", "127.0.0.1:0", "--max-total-capacity", tc.ceiling)
		d.Env = append(d.Env, "GOMEMLIMIT="+tc.env)
		d.Start()
		response, err := http.Get(d.AwaitLog(`metrics=(\S+)`))
		if err != nil {
			t.Fatal(err)
		}
		text, _ := io.ReadAll(response.Body)
		response.Body.Close()
		value := func(name string) float64 {
			_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
			var n float64
			if _, err := fmt.Sscan(rest, &n); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			return n
		}
		if limit, heap := value("go_gc_gomemlimit_bytes"), value("go_memstats_heap_alloc_bytes"); limit != tc.want || heap > limit {
			t.Errorf("%+v: the limit is %.0f, and the heap has %.0f bytes", tc, limit, heap)
		}
	}
}

func TestNoApplyTakesMuchMemory(t *testing.T) {
	const allThatFit = 0
	script := &spotdv1.Launch_UserData{UserData: strings.Repeat("x", 16384)}
	withVolumes := func(l *spotdv1.Launch) *spotdv1.Launch {
		for i := range 64 {
			l.Volumes = append(l.Volumes, &spotdv1.Volume{Device: new(fmt.Sprint("/dev/xvd", i)), SizeGib: new(int32(8))})
		}
		return l
	}
	for _, tc := range []struct {
		name     string
		requests int
		change   func(i int, s *spotdv1.Spec)
		want     codes.Code
	}{
		{"all the user data", 2000, func(_ int, s *spotdv1.Spec) { s.Launch.UserDataSource = script }, codes.OK},
		{"binary user data", 2000, func(_ int, s *spotdv1.Spec) {
			s.Launch.UserDataSource = &spotdv1.Launch_UserDataBase64{UserDataBase64: slices.Repeat([]byte{0xff}, 16384)}
		}, codes.OK},
		{"many pools", 2000, func(_ int, s *spotdv1.Spec) { s.InstanceTypes, s.Zones = manyTypes(), manyZones }, codes.OK},
		{"all the tags", allThatFit, func(_ int, s *spotdv1.Spec) { s.Tags = numbered(47, strings.Repeat("v", 256)) }, codes.OK},
		{"the longest tags", allThatFit, func(_ int, s *spotdv1.Spec) { s.Tags = numbered(47, strings.Repeat("😀", 256)) }, codes.OK},
		{"user data up to the limit", allThatFit, func(_ int, s *spotdv1.Spec) {
			s.Launch.UserDataSource = &spotdv1.Launch_UserDataBase64{UserDataBase64: slices.Repeat([]byte{0xff}, 16384)}
			s.Pools = []*spotdv1.Pool{{}, {InstanceTypes: []string{"c5.large"}, Launch: &spotdv1.Launch{UserDataSource: script}}}
		}, codes.OK},
		{"user data and tags", allThatFit, func(_ int, s *spotdv1.Spec) { s.Launch.UserDataSource, s.Tags = script, numbered(47, "value") }, codes.OK},
		{"many entries", allThatFit, func(_ int, s *spotdv1.Spec) { withEntries(s, func(int, *spotdv1.Pool) {}) }, codes.OK},
		{"many volumes", allThatFit, func(_ int, s *spotdv1.Spec) { withVolumes(s.Launch) }, codes.OK},
		{"one with everything", 1, func(_ int, s *spotdv1.Spec) {
			s.Kind = spotdv1.Kind_KIND_SPOT_INSTANCE // a fleet may have only 50 launches
			withEntries(s, func(i int, p *spotdv1.Pool) {
				p.Launch = withVolumes(&spotdv1.Launch{UserDataSource: script, InstanceProfile: new(fmt.Sprint("p", i))})
			})
		}, codes.OK},
		{"user data that each entry inherits", 400, func(_ int, s *spotdv1.Spec) {
			s.Kind, s.Launch.UserDataSource = spotdv1.Kind_KIND_SPOT_INSTANCE, script
			withEntries(s, func(i int, p *spotdv1.Pool) { p.Launch = &spotdv1.Launch{InstanceProfile: new(fmt.Sprint("p", i))} })
		}, codes.ResourceExhausted},
		{"faults that each entry repeats", 500, func(_ int, s *spotdv1.Spec) {
			s.Tags = map[string]string{}
			for key := range numbered(47, "") {
				s.Tags[key+" /"] = ""
			}
			withEntries(s, func(_ int, p *spotdv1.Pool) {
				p.Launch = &spotdv1.Launch{Metadata: &spotdv1.Metadata{InstanceTags: new(true)}}
			})
		}, codes.InvalidArgument},
		{"faults that only EC2 can tell", allThatFit, func(_ int, s *spotdv1.Spec) {
			for i := range 300 {
				s.Zones = append(s.Zones, fmt.Sprint("us-east-1x", i))
			}
		}, codes.InvalidArgument},
		{"a region for each", 2000, func(i int, s *spotdv1.Spec) {
			s.Region = new(fmt.Sprintf("%c%c-east-%d", 'a'+i%26, 'a'+i/26%26, 1+i/676))
		}, codes.OK},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if tc.requests == allThatFit {
				sample := manyRequests(2000, func(int, *spotdv1.Spec) {})[1999]
				tc.change(0, sample.Spec)
				sample.Spec = spec.Canonical(sample.Spec)
				sample.Spec.Region = new("us-east-1")
				tc.requests = min(2000, int(spec.MaxCallSize/spec.ExpandedSize(sample)))
				t.Logf("%d requests", tc.requests)
			}
			d, requests := startMeasured(t), manyRequests(tc.requests, tc.change)
			d.call("Plan", &spotdv1.PlanRequest{SpotRequests: requests}, tc.want)
			d.call("Apply", &spotdv1.ApplyRequest{SpotRequests: requests, RequestId: "once"}, tc.want)
		})
	}
}
