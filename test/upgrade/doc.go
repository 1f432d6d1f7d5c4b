// Package upgrade checks that spotd takes over from its last release.
//
// Each fixture in testdata is a state file that the release's own spotd left
// when it was killed, with the calls that it had made. A test replays the calls
// into a simulator with the same seed, at the same times, and starts today's
// daemon on that state. Only tests with the peers tag build and run the release.
//
// Record the fixtures again after adding a situation, or after a change to the
// simulator that makes it hand out other ids.
package upgrade

//go:generate go test -tags peers -run TestTheReleaseReachesEachSituation -parallel 32 . -args -update
