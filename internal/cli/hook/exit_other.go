//go:build !linux

package hook

// awaitExit leaves the waiting to [exec.Cmd.Wait], at the cost of a thread.
func awaitExit(int) {}
