package manual

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/spotd-project/spotd/test/internal/harness"
)

// TestImportsFollowTheArchitecture holds the boundaries that docs/architecture.md states.
func TestImportsFollowTheArchitecture(t *testing.T) {
	const module = "github.com/spotd-project/spotd/"
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./cmd/...", "./client/...", "./internal/...")
	list.Dir = harness.Root(t)
	for line := range strings.Lines(harness.MustRun(t, list)) {
		imports := strings.Fields(line)
		pkg := strings.TrimPrefix(imports[0], module)
		for _, imported := range imports[1:] {
			switch {
			case strings.HasPrefix(imported, "github.com/aws/") && pkg != "internal/cloud/aws" && pkg != "internal/cloud/aws/inspect":
				t.Errorf("%s imports the AWS SDK", pkg)
			case strings.HasPrefix(pkg, "internal/ec2sim") && strings.HasPrefix(imported, module) && !strings.Contains(imported, "/ec2sim"):
				t.Errorf("%s shares %s with what it judges", pkg, imported)
			}
		}
	}
}
