// Package cases tells users' stories through the real binaries, which reach the
// simulator with the real SDK over HTTP.
//
// Each story is a testscript in testdata, with a simulator and a daemon of its
// own. What spotd says is never the only evidence: a script asks the simulator
// what it received and what now runs. Besides testscript's commands, it has:
//
//	daemon start|stop|kill     run spotd, end it with SIGTERM, or kill -9 it
//	daemon dies-in ACTION      kill -9 it once EC2 has done ACTION, before the reply
//	daemon wait                wait until it has ended
//	daemon log                 print all that it has logged
//	exits CODE PROGRAM ARG...  exec, for a program that must end with this code
//	until REGEXP PROGRAM...    exec, again and again, until the output matches
//	update NAME MASK SPEC      UpdateSpotRequest with a field mask, by the Go client
//	etag                       set $ETAG from the plan just printed as JSON
//
//	ec2 N KIND FACT...         exactly N are live, and each has every fact
//	ec2 some N KIND FACT...    exactly N of the live ones have every fact
//	ec2 soon ...               wait until either of those holds
//	ids KIND                   print the ids of the live ones
//	name VARIABLE...           set one to the id of each live instance
//	writes                     print each write since the last time, as on the wire
//	interrupt                  reclaim every live instance
//	shutdown                   have every live instance shut itself down
//	shortage on|off            empty or refill every Spot pool
//
//	cursor                     set $CURSOR to the latest event's
//	watch start FILE CURSOR    run spotcli watch into FILE
//	watch stop FILE            end it, and set $CURSOR to the last that it printed
//	watch saw CURSOR FILE...   wait until the files hold every later event, once, in order
//
// KIND is instances, fleets, requests or templates. A stopped instance is live.
// FACT is PATH=VALUE, with a path into the JSON of [ec2sim.World]'s record, as in
// volumes.0.size_gib=30. A path that leads nowhere has the empty value.
package cases
