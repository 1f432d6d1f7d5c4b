package hook

import "golang.org/x/sys/unix"

// awaitExit returns once a child has exited, and leaves it to be collected.
// [exec.Cmd.Wait] would hold a thread for each command, and the Go runtime dies
// at 10,000 threads, or when the system refuses it one.
func awaitExit(pid int) {
	poll(func() bool {
		var info unix.Siginfo
		return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || info.Signo != 0
	})
}
