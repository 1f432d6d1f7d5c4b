// Package state stores Spot requests, the receipts of recent mutations, the cost
// ledger, and the log of what happened. Reads are served from memory. A backend makes it
// durable: a bbolt file ([Open]) or an etcd cluster ([OpenEtcd]).
//
// Callers can rely on this:
//
//   - An update, its receipts, its postings and its events become durable and visible
//     together, and nothing is visible before it is durable.
//   - Sequences have no gaps. A reader that resumes from a cursor sees each later
//     event once and in order, on any replica, or gets [ErrCursorExpired].
//   - No reader of the log can slow a writer.
//   - State that is damaged, newer than this spotd, or held by another is
//     refused and left as it is.
//
// Both backends hold the same keys. This is format 2; the values are statepb
// messages, and numbers in keys are 16 hexadecimal digits.
//
//	_meta                       Meta; sorts first, so the format is known first
//	account                     the AWS account, as text
//	events/<last sequence>      Segment: consecutive events of one commit, compressed from 1 KiB on
//	ledger/<key>                Sheet; package ledger chooses the key
//	members/<name>/<instance>   Member
//	postings/<commit>           Postings
//	receipts/<commit>           Receipts
//	requests/<name>/desired     Desired
//	requests/<name>/progress    Progress
//
// Packages boltkv and etcdkv say how each backend wraps them.
package state
