// Package soak is a seeded campaign of edits and faults against three API servers
// on one etcd: of $KEYTURN_KUBERNETES, of 1.29 and of 1.34. Their daemons rewrite
// and scrub unasked, share a source, seal their keys to a recovery key, renew their
// certificates and rotate on a schedule. One starts as the last release, and is
// upgraded after one or two rounds.
//
//	go test -tags soak -timeout 0 -v ./test/soak
//
// Each round sets up trouble that keyturn has to notice, goes on to a storm of
// edits and faults, and ends when the cluster has converged.
//
//	released  a certificate that runs out, and a change beside the last release
//	etcd      a copied state directory, a conflict, and daemons on another etcd
//	kms       a lost KMS key, an old state directory, and a server on another file
//	quota     stale saves, a conflict, and an etcd that is short of room
//	schedule  a scrub, and a scheduled rotation past a mutating webhook
//
// Throughout, no acknowledged write may be lost or read wrong, every published
// file has to boot an API server, and no output may hold a key. Snapshots are taken
// at random moments, and "keyturn extract" has to get every acknowledged value out
// of each with the recovery key alone, unless the value is under a KMS.
//
// KEYTURN_SOAK_DURATION (default 30m) is how long faults go on; the last
// convergence and the last boots come after it. A run of 30 minutes or more fails
// unless it has got through every round, so on a slow machine the first storms are
// shorter. KEYTURN_SOAK_ROUNDS, as in "quota,schedule", plays only those.
// KEYTURN_SOAK_SEED (default: random) repeats a run's choices, though not the
// servers' timing. KEYTURN_RELEASED_BINARY saves building the last release from git.
//
// The test needs root or unprivileged user namespaces. It runs in a mount
// namespace of its own, where the disks that it fills are small tmpfs mounts.
package soak
