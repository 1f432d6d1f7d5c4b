package engine

import (
	"fmt"
	"runtime/debug"
)

// A fault is a panic that has been kept to one request.
type fault struct{ cause, stack string }

func (f *fault) Error() string { return "panic: " + f.cause }

// contain runs a function, and returns its panic, if any.
func contain(run func()) (f *fault) {
	defer func() {
		if cause := recover(); cause != nil {
			f = &fault{fmt.Sprint(cause), string(debug.Stack())}
		}
	}()
	run()
	return nil
}
