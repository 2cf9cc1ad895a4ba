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
	return everyClass(a, b, func(class string) bool { return a.WriteKey(class) == b.WriteKey(class) })
}

// SameKeys reports whether two machines' configs read and write alike. Each
// machine may have its own endpoint for a KMS.
func SameKeys(a, b config.Shape) bool {
	subset := func(a, b config.Shape, class string) bool {
		return !slices.ContainsFunc(a.Keys(class), func(key config.Key) bool {
			return !slices.ContainsFunc(b.Keys(class), func(other config.Key) bool { return portable(key) == portable(other) })
		})
	}
	return sameWriters(a, b) && everyClass(a, b, func(class string) bool { return subset(a, b, class) && subset(b, a, class) })
}

func sameWriters(a, b config.Shape) bool {
	return everyClass(a, b, func(class string) bool { return portable(a.WriteKey(class)) == portable(b.WriteKey(class)) })
}

func portable(key config.Key) config.Key {
	if key.Provider.IsKMS() {
		return key.Named()
	}
	return key
}

func everyClass(a, b config.Shape, holds func(class string) bool) bool {
	return !isUnknown(a) && !isUnknown(b) && !slices.ContainsFunc(config.Patterns(a, b), func(class string) bool { return !holds(class) })
}

// writers returns the known part of W for a class of resources.
func (s Server) writers(class string) []config.Key {
	var keys []config.Key
	for _, shape := range slices.Concat(s.Running, s.Draining) {
		if key := shape.WriteKey(class); !isUnknown(shape) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// WellFormed reports whether a shape that was read back from storage has a
// write key for each of its rules.
func WellFormed(s config.Shape) bool {
	for _, keys := range s.Rules {
		if len(keys) == 0 {
			return false
		}
	}
	return true
}
