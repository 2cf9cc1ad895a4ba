// Package soak is a seeded campaign of edits and faults against two API servers
// on one etcd. Their daemons share a source, and rotate on a schedule.
//
//	go test -tags soak -timeout 0 -v ./test/soak
//
// Each round sets up trouble that keyturn has to notice, goes on to a storm of
// edits and faults, and ends when the cluster has converged. Throughout, no
// acknowledged write may be lost or read wrong, every published file has to boot
// an API server, and no output may hold a key.
//
// KEYTURN_SOAK_DURATION (default 30m) is how long faults go on; the last
// convergence and the last boots come after it. A run of 30 minutes or more fails
// unless it has got through every round. KEYTURN_SOAK_ROUNDS, as in
// "quota,schedule", plays only those. KEYTURN_SOAK_SEED (default: random) repeats
// a run's choices, though not the servers' timing. KEYTURN_RELEASED_BINARY saves
// building the last release from git.
//
// The test needs root or unprivileged user namespaces. It runs in a mount
// namespace of its own, where the disks that it fills are small tmpfs mounts.
package soak
