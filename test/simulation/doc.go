// Package simulation tests the protocol between members by running the real
// gate, planner, tracker and ledger logic on simulated machines, disks, API
// servers and etcd, with a simulated clock. A seed decides everything, so
//
//	go test ./test/simulation -run Schedules -seed N
//
// replays a failure and prints its trace. Each daemon is a coroutine that can be
// held up or killed at every call it makes to the world.
//
// A schedule is a stretch of edits and faults, and then calm. After every event
// an oracle, which knows the real secrets and shares no code with the planner,
// checks that every running API server and every published file can read all
// that is stored, in flight, or being written by any server. In the calm the
// cluster has to reach one source within a bounded time.
//
// In a quarter of the schedules the members have a recovery key, but for some that
// are of the last release. There the oracle also takes a snapshot after every event,
// and opens it with the private key alone. See sealing_test.go.
//
// # What is assumed
//
// The invariant and its premises are in package plan's doc. Besides those:
//
//   - A write lands within the drain, and a member is removed only after that.
//   - A server with no hash metric polls every minute, and takes at most 30 s to
//     load a file. One with the metric may take any time.
//   - A server that is down when keyturn first looks has no write in flight.
//   - Once there is a published file, or one has been reserved while the server
//     is down, the server starts from it, and not with no config.
//   - A server with no daemon has a Lease before anyone plans a step.
//   - A KMS plugin may be out, but keeps its key.
//
// # False premises
//
// A daemon may be given a copy of etcd, lose its cluster flags, or have an old
// state directory and no published file; a server may be moved to a copy of the
// published file. The oracle holds through all of these. Nor may such a member
// show every condition true while its server cannot read what is stored.
//
// # What is outside the invariant
//
// No protocol keeps every object readable through these:
//
//   - a restore of etcd that brings back objects under a key since retired;
//   - a restore that some member cannot notice, because it has seen nothing
//     newer than the backup or has lost its state;
//   - an edit of the published file, by someone else, that changes its keys;
//   - a server that is started on the source.
//
// They are simulated all the same. From such a fault on, the oracle checks only
// that every stored key is still in some machine's archive or published file,
// and the cluster must still converge. After an edit that drops readers, the
// daemon must also put them back in its next pass, or be converging on that.
//
// Not simulated: edits of the published file in the instant before keyturn
// replaces it, power cuts that undo a rename, and hooks.
package simulation
