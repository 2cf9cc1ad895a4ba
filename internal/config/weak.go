package config

import (
	"bytes"
	"slices"
)

// documented are the example secrets on Kubernetes' page about encryption at rest.
var documented = []string{"secret is secure", "this is password", "abcdefghijklmnopqrstuvwxyz123456"}

// Weakness says why a static key protects nothing, or returns "". It finds only what
// is plain to see. Random letters or hex digits, which some installers use, pass, and
// a random key of any alphabet is taken for weak less than once in 100,000.
func (e Entry) Weakness() string {
	if !e.Key.Provider.IsStatic() {
		return ""
	}
	raw := e.rawSecret()
	isText := !slices.ContainsFunc(bytes.TrimSpace(raw), func(b byte) bool { return b < ' ' || b > '~' })
	distinct := len(slices.Compact(slices.Sorted(slices.Values(raw))))
	switch {
	case slices.Contains(documented, string(raw)):
		return "is an example from Kubernetes' documentation"
	case isText && bytes.Count(raw, []byte(" ")) >= 2:
		return "is a phrase, not random bytes"
	case distinct <= len(raw)/4, repeats(raw), longestRun(raw) >= 8:
		return "is a pattern, not random bytes"
	}
	return ""
}

// repeats reports whether raw is some shorter piece, at least twice over.
func repeats(raw []byte) bool {
	for period := 1; period <= len(raw)/2; period++ {
		if bytes.Equal(raw[period:], raw[:len(raw)-period]) {
			return true
		}
	}
	return false
}

// longestRun returns the length of the longest stretch that counts up, as "12345678" does.
func longestRun(raw []byte) (longest int) {
	run := 1
	for i := 1; i < len(raw); i++ {
		if raw[i] == raw[i-1]+1 {
			run++
		} else {
			run = 1
		}
		longest = max(longest, run)
	}
	return longest
}

// AESGCMLimit is the warning for a new aesgcm key that nothing is going to rotate.
const AESGCMLimit = "aesgcm's nonces are random, so each key is safe for only 200,000 writes; give the daemon --rotate-every, or use secretbox"

// WritesAESGCM reports whether any resource is written with aesgcm.
func (s Shape) WritesAESGCM() bool {
	for _, keys := range s.Rules {
		if keys[0].Provider == AESGCM {
			return true
		}
	}
	return false
}
