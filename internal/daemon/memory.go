package daemon

import (
	"os"
	"runtime/debug"
)

const (
	// leastMemoryLimit leaves room within 512 MiB for the program, and for a call that passes the limit.
	leastMemoryLimit = 300 << 20
	// memoryPerInstance is what an instance takes while it is read, with room for garbage.
	memoryPerInstance = 3 << 10
)

// setMemoryLimit gives GOMEMLIMIT its default. That follows the ceiling on instances,
// since a state that outgrew the limit would keep the collector busy.
func setMemoryLimit(maxInstances int32) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(leastMemoryLimit, memoryPerInstance*int64(maxInstances)))
	}
}
