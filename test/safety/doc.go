// Package safety tests that spotd ends nothing that should live, recovers from
// what goes wrong around it, and says only what is true.
//
// A whole daemon runs in virtual time. Each test judges by the simulator's
// record first, and then checks what the API says of it.
package safety
