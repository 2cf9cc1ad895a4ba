//go:build !linux

package watch

// hasWriter has no answer here: only Linux has leases.
func hasWriter(string) bool { return false }
