package plan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Two configs that no file stands behind. Their hashes are part of the state
// and ledger formats.
var (
	// Unknown is a config that keyturn has not seen: it may read no key, and
	// write any.
	Unknown = config.Shape{Hash: "unknown"}
	// Unencrypted is what a server with no config runs.
	Unencrypted = config.Shape{Hash: "none"}
)

func isUnknown(s config.Shape) bool { return s.Hash == Unknown.Hash }

// Server is what an API server may be doing. Its JSON form is part of the
// state and ledger formats.
type Server struct {
	// Running is the last config that it confirmed and all that were published
	// since, oldest first. The last is the published file.
	Running []config.Shape `json:"running,omitempty"`
	// Draining are configs that it has left behind, under which a write may
	// still be on its way to etcd.
	Draining []config.Shape `json:"draining,omitempty"`
}

// Published returns the newest config that the server has been given.
func (s Server) Published() (config.Shape, bool) {
	if len(s.Running) == 0 {
		return config.Shape{}, false
	}
	return s.Running[len(s.Running)-1], true
}

// Index returns the first place of a hash in Running, or -1.
func (s Server) Index(hash string) int {
	return slices.IndexFunc(s.Running, func(shape config.Shape) bool { return shape.Hash == hash })
}

// Equal reports whether two servers have the same configs.
func (s Server) Equal(other Server) bool {
	same := func(a, b config.Shape) bool { return a.Hash == b.Hash }
	return slices.EqualFunc(s.Running, other.Running, same) && slices.EqualFunc(s.Draining, other.Draining, same)
}

// SameWriteKeys reports whether two configs of one machine write alike.
func SameWriteKeys(a, b config.Shape) bool {
	return everyPattern(a, b, func(pattern string) bool { return a.WriteKey(pattern) == b.WriteKey(pattern) })
}

// SameKeys reports whether two machines' configs read and write alike. Each
// machine may have its own endpoint for a KMS.
func SameKeys(a, b config.Shape) bool {
	subset := func(a, b config.Shape, pattern string) bool {
		return !slices.ContainsFunc(a.Keys(pattern), func(key config.Key) bool {
			return !slices.ContainsFunc(b.Keys(pattern), func(other config.Key) bool { return portable(key) == portable(other) })
		})
	}
	return sameWriters(a, b) && everyPattern(a, b, func(pattern string) bool { return subset(a, b, pattern) && subset(b, a, pattern) })
}

func sameWriters(a, b config.Shape) bool {
	return everyPattern(a, b, func(pattern string) bool { return portable(a.WriteKey(pattern)) == portable(b.WriteKey(pattern)) })
}

// portable leaves out a KMS provider's endpoint, which may differ between machines.
func portable(key config.Key) config.Key {
	if key.Provider.IsKMS() {
		return key.Named()
	}
	return key
}

func everyPattern(a, b config.Shape, holds func(pattern string) bool) bool {
	return !isUnknown(a) && !isUnknown(b) && !slices.ContainsFunc(config.Patterns(a, b), func(pattern string) bool { return !holds(pattern) })
}

// writers returns the keys that the server is known to be possibly writing.
func (s Server) writers(pattern string) []config.Key {
	var keys []config.Key
	for _, shape := range slices.Concat(s.Running, s.Draining) {
		if key := shape.WriteKey(pattern); !isUnknown(shape) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// WellFormed reports whether shapes that were read back from storage have a
// write key for each of their rules.
func WellFormed(shapes ...config.Shape) bool {
	for _, s := range shapes {
		for _, keys := range s.Rules {
			if len(keys) == 0 {
				return false
			}
		}
	}
	return true
}
