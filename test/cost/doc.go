// Package cost tests the ledger, hourly costs and max_hourly_cost in virtual time. It
// judges them by a bill that it works out from the simulator's own record.
package cost
