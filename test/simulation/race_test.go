//go:build race

package simulation

// A schedule has one thread, so the race detector has nothing to find and only slows it down.
const defaultSchedules = 100
