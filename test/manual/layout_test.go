package manual

import (
	"go/ast"
	"go/types"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/spotd-project/spotd/test/internal/harness"
)

// These tests hold the boundaries that docs/architecture.md states. They name
// the project's packages by their paths, less the module and "internal/".

const module = "github.com/spotd-project/spotd/"

// layers are the trees in which every package needs a row in mayImport.
var layers = []string{"record", "cloud", "reconcile", "engine", "admission", "inventory", "refusal", "doctor", "service", "market", "scaling", "sampler", "cost", "ledger"}

// vocabulary is what every row may import without saying so.
var vocabulary = []string{"gen/spotd/v1", "statepb", "record", "lists", "market", "scaling", "cost"}

// mayImport has the other packages of the project that each one may import.
var mayImport = map[string][]string{
	"record":  {"spec", "market"},
	"market":  {},
	"scaling": {},
	"cost":    {},

	"cloud":                     {},
	"cloud/aws":                 {"cloud", "spec", "cloud/aws/internal/conv", "cloud/aws/internal/ec2xml"},
	"cloud/aws/internal/ec2xml": {},
	"cloud/aws/inspect":         {"cloud", "spec", "cloud/aws/internal/conv", "cloud/aws"},
	"cloud/aws/probe":           {"cloud", "spec", "cloud/aws/internal/conv", "cloud/aws"},
	"cloud/aws/internal/conv":   {},

	"reconcile/observe":  {"cloud"},
	"reconcile/goal":     {"spec"},
	"reconcile/capacity": {},
	"reconcile/actions":  {"cloud", "reconcile/goal", "reconcile/capacity"},
	"reconcile/status":   {"spec", "reconcile/goal", "reconcile/capacity"},
	"reconcile":          {"cloud", "spec", "reconcile/observe", "reconcile/goal", "reconcile/capacity", "reconcile/actions", "reconcile/status"},

	"engine":         {"reconcile", "state", "cloud", "sampler"},
	"sampler":        {"cloud"},
	"ledger":         {"state", "cloud"},
	"admission":      {"reconcile", "state", "cloud", "spec", "inventory", "refusal", "sampler", "service/access"},
	"inventory":      {"state", "cloud", "spec", "refusal"},
	"refusal":        {"state", "cloud", "spec"},
	"service":        {"admission", "doctor", "ledger", "state", "spec", "inventory", "refusal", "service/access", "client", "version"},
	"service/access": {"spec", "refusal"},

	"doctor":       {"admission", "state", "cloud", "spec", "refusal", "deploy", "doctor/needs", "doctor/quota", "iampolicy"},
	"doctor/needs": {"spec"},
	"doctor/quota": {},

	// Only tests use these.
	"cloud/cloudtest":     {"cloud", "spec", "ec2sim", "ec2sim/simtest", "expect"},
	"service/servicetest": {"service", "service/access", "admission", "inventory", "engine", "ledger", "state", "cloud/aws", "cloud/aws/inspect", "cloud/aws/probe", "doctor", "ec2sim", "sampler"},
	"sampler/samplertest": {},
}

const (
	awsSDK     = "github.com/aws"
	maxMethods = 40
)

// clockReads are the functions whose result depends on when they are called.
var clockReads = []string{"time.Now", "time.Since", "time.Until", "time.After", "time.AfterFunc", "time.Sleep", "time.Tick", "time.NewTimer", "time.NewTicker", "timestamppb.Now"}

// statusFields are written for clients to see. A decision uses what they were worked out from.
var statusFields = []string{"Progress.Status", "SpotRequest.Status", "Instance.Ready", "Instance.Awaiting", "Instance.DrainCause", "Instance.DrainResult"}

// showsStatus has the only functions that may use statusFields.
var showsStatus = []string{
	"record.publish",           // writes an instance's fields, if they have changed
	"reconcile/status.Publish", // writes the status, and says what is new in it
	"reconcile/status.Fault",   // adds a condition to the last status
	"admission.Public",         // hands the status to a client
}

func TestImportsFollowTheTable(t *testing.T) {
	unused := maps.Clone(mayImport)
	for _, pkg := range load(t, packages.NeedImports, "./cmd/...", "./client/...", "./internal/...") {
		name := short(pkg.PkgPath)
		allowed, hasRow := mayImport[name]
		delete(unused, name)
		if !hasRow && under(name, layers...) {
			t.Errorf("%s has no row in the table of imports", name)
		}
		for path := range pkg.Imports {
			imported, ours := short(path), strings.HasPrefix(path, module)
			switch {
			case under(path, awsSDK) && !under(name, "cloud/aws"):
				t.Errorf("%s imports the AWS SDK: %s", name, path)
			case under(name, "ec2sim") && ours && !under(imported, "ec2sim"):
				t.Errorf("%s shares %s with what it judges", name, imported)
			case under(name, "reconcile/capacity", "market") && !isStandard(path):
				t.Errorf("%s imports %s, which is not in the standard library", name, imported)
			case hasRow && ours && !slices.Contains(allowed, imported) && !slices.Contains(vocabulary, imported):
				t.Errorf("%s may not import %s", name, imported)
			}
		}
	}
	for name := range unused {
		t.Errorf("the table of imports has a row for %s, which does not exist", name)
	}
}

func TestDecidingNeedsNoSDKStoreOrClock(t *testing.T) {
	var ours []string
	// An import is reported where it enters, and what it brings along is not.
	isBanned := func(path string) bool { return under(short(path), awsSDK, "go.etcd.io", "state") }
	packages.Visit(load(t, packages.NeedImports|packages.NeedDeps, "./internal/reconcile/...", "./internal/record/...", "./internal/cloud", "./internal/market"), func(pkg *packages.Package) bool {
		if isBanned(pkg.PkgPath) {
			return false
		}
		if strings.HasPrefix(pkg.PkgPath, module) {
			ours = append(ours, pkg.PkgPath)
		}
		for path := range pkg.Imports {
			if isBanned(path) {
				t.Errorf("decisions depend on %s, through %s", short(path), short(pkg.PkgPath))
			}
		}
		return true
	}, nil)

	for _, pkg := range load(t, withTypes, ours...) {
		for id, used := range pkg.TypesInfo.Uses {
			if f, ok := used.(*types.Func); ok && f.Signature().Recv() == nil && slices.Contains(clockReads, f.Pkg().Name()+"."+f.Name()) {
				t.Errorf("%s: a decision reads the clock with %s", pkg.Fset.Position(id.Pos()), f.FullName())
			}
		}
	}
}

func TestNoTypeHasTooManyMethods(t *testing.T) {
	for _, pkg := range load(t, withTypes, "./internal/reconcile/...", "./internal/record/...") {
		for _, name := range pkg.Types.Scope().Names() {
			declared, ok := pkg.Types.Scope().Lookup(name).(*types.TypeName)
			if !ok || declared.IsAlias() {
				continue
			}
			count := declared.Type().(*types.Named).NumMethods()
			if i, ok := declared.Type().Underlying().(*types.Interface); ok {
				count = i.NumMethods()
			}
			if count > maxMethods {
				t.Errorf("%s.%s has %d methods, and the most is %d", short(pkg.PkgPath), name, count, maxMethods)
			}
		}
	}
}

func TestNothingReadsStatusBack(t *testing.T) {
	pkgs := load(t, withTypes, "./internal/record/...", "./internal/reconcile/...", "./internal/engine/...", "./internal/admission/...", "./internal/statepb", "./gen/spotd/v1")
	watched := map[types.Object]string{}
	for _, field := range statusFields {
		for _, object := range fieldAndGetter(t, pkgs, field) {
			watched[object] = field
		}
	}
	shown := map[string]bool{}
	for _, pkg := range pkgs {
		if !under(short(pkg.PkgPath), layers...) {
			continue
		}
		for id, used := range pkg.TypesInfo.Uses {
			if field, ok := watched[used]; ok {
				place := short(pkg.PkgPath) + "." + enclosingFunc(pkg, id)
				if shown[place] = true; !slices.Contains(showsStatus, place) {
					t.Errorf("%s: %s uses %s, which is only for clients", pkg.Fset.Position(id.Pos()), place, field)
				}
			}
		}
	}
	for _, place := range showsStatus {
		if !shown[place] {
			t.Errorf("%s is allowed to use the status, but does not", place)
		}
	}
}

// fieldAndGetter finds a field of a generated message, given as "Message.Field".
func fieldAndGetter(t *testing.T, pkgs []*packages.Package, name string) []types.Object {
	t.Helper()
	message, field, _ := strings.Cut(name, ".")
	for _, pkg := range pkgs {
		if declared := pkg.Types.Scope().Lookup(message); declared != nil && !under(short(pkg.PkgPath), layers...) {
			variable, _, _ := types.LookupFieldOrMethod(declared.Type(), true, nil, field)
			getter, _, _ := types.LookupFieldOrMethod(declared.Type(), true, nil, "Get"+field)
			if variable != nil && getter != nil {
				return []types.Object{variable, getter}
			}
		}
	}
	t.Fatalf("there is no field %s", name)
	return nil
}

// enclosingFunc returns the name of the function or method that a node is in, or "".
func enclosingFunc(pkg *packages.Package, node ast.Node) string {
	for _, file := range pkg.Syntax {
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Pos() <= node.Pos() && node.End() <= f.End() {
				return f.Name.Name
			}
		}
	}
	return ""
}

const withTypes = packages.NeedImports | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo

// load returns packages without their tests.
func load(t *testing.T, mode packages.LoadMode, patterns ...string) []*packages.Package {
	t.Helper()
	pkgs, err := packages.Load(&packages.Config{Mode: mode | packages.NeedName, Dir: harness.Root(t)}, patterns...)
	if err != nil || len(pkgs) == 0 || packages.PrintErrors(pkgs) > 0 {
		t.Fatalf("cannot load %s: %v", patterns, err)
	}
	return pkgs
}

func short(path string) string {
	if inModule, ok := strings.CutPrefix(path, module); ok {
		return strings.TrimPrefix(inModule, "internal/")
	}
	return path
}

func under(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(path+"/", tree+"/") })
}

func isStandard(path string) bool {
	host, _, _ := strings.Cut(path, "/")
	return !strings.Contains(host, ".")
}
