// Package robustness holds spotd to its promises while things go wrong. It has
// only tests, which docs/reliability.md describes.
//
// A world (world_test.go) is a hostile simulator, real spotd processes, users
// who change requests at random (traffic_test.go), watchers (watch_test.go) and
// bad weather. Faults strike at EC2 writes (tap_test.go). What users were told
// goes into a ledger (ledger_test.go), and at the end each guarantee
// (guarantees_test.go, dip_test.go) compares that with the simulator's own
// record. A run with too little of some traffic (totals_test.go) fails too.
//
//	go test ./test/robustness                      a slice
//	go test ./test/robustness -args -kills 1000    the full run
//	go test ./test/robustness -tags peers          also replicas on etcd
package robustness
