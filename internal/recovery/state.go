package recovery

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// State is what a member found when it last went through its keys. It is never changed once made.
type State struct {
	// Published is the hash of the file that was published then, and Restores counts those of etcd until then.
	Published string
	Restores  int64
	// Sealed are the keys with sound records for every recipient, and Unsealed the rest of
	// the archive's. Err says why there are any. With no recipients, all three are empty.
	Sealed, Unsealed []config.Key
	Err              error
	// Made are the keys that keyturn made and handed to nobody.
	Made     []config.Key
	Holdings Holdings
}

// SealArchive is SealAll for the keys of an archive and the published file, which it returns.
func (s *State) SealArchive(ctx context.Context, sealer Sealer, archive *statedir.Archive, published *config.File) []Key {
	// A backup needs the seals more than a destruction needs the lock, so a failure stops nothing.
	if unlock, err := archive.Lock(ctx); err == nil {
		defer unlock()
	}
	keys := KeysOf(append(archive.Files(), published)...)
	s.SealAll(ctx, sealer, keys)
	return keys
}

// SealAll seals keys, and notes in the state which have their records.
func (s *State) SealAll(ctx context.Context, sealer Sealer, keys []Key) {
	if len(sealer.Recipients) == 0 {
		return
	}
	s.Unsealed, s.Err = sealer.Seal(ctx, keys)
	unsealed := sets.New(s.Unsealed...)
	for _, key := range keys {
		if !unsealed.Has(key.Key) {
			s.Sealed = append(s.Sealed, key.Key)
		}
	}
}

// MadeIn returns the keys that the installer and the rotations in a history made, but for those that
// were written to a file for the operator to deliver.
func MadeIn(history []statedir.Event) (keys []config.Key) {
	for _, e := range history {
		if e.Kind == statedir.KeyMade && e.Key != nil {
			keys = append(keys, *e.Key)
		}
		if e.Kind == statedir.RotationStarted && e.Rotation != nil && !e.Rotation.Output {
			keys = append(keys, e.Rotation.Keys...)
		}
	}
	return slices.Clip(keys)
}
