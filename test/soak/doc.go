// Package soak is a seeded campaign of edits and faults against two API servers
// that share an etcd, each with its daemon:
//
//	go test -tags soak -timeout 0 -v ./test/soak
//
// KEYTURN_SOAK_DURATION (default 30m) is how long faults go on; the last
// convergence and the last boots come after it. KEYTURN_SOAK_SEED (default:
// random) repeats a run's choices, though not the servers' timing.
//
// The test needs root or unprivileged user namespaces. It runs in a mount
// namespace of its own, where the disks that it fills are small tmpfs mounts.
package soak
