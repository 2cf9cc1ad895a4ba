package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// needs reports whether an etcd is to have a key's records. The main one has all.
func needs(e ledger.Place, key Key) bool {
	covers := func(wide, narrow string) bool {
		_, ok := config.Match(map[string]bool{wide: true}, narrow)
		return ok
	}
	return len(e.Resources) == 0 || slices.ContainsFunc(e.Resources, func(moved string) bool {
		return slices.ContainsFunc(key.Resources, func(served string) bool { return covers(moved, served) || covers(served, moved) })
	})
}

// KeysOf returns each static key of the files once, with all that it serves in any of them.
func KeysOf(files ...*config.File) []Key {
	var keys []Key
	index := map[config.Key]int{}
	for _, f := range files {
		for _, block := range f.Blocks() {
			for _, e := range block.Entries {
				if !e.Key.Provider.IsStatic() {
					continue
				}
				if _, known := index[e.Key]; !known {
					index[e.Key] = len(keys)
					keys = append(keys, Key{Entry: e})
				}
				key := &keys[index[e.Key]]
				key.Resources = union(key.Resources, block.Resources)
			}
		}
	}
	return keys
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// missing is a record to write.
type missing struct {
	key       Key
	recipient Recipient
	name      string
	// revision is that of the record that it replaces, or 0.
	revision int64
}

// findMissing decides which records an etcd lacks. A sound record is replaced only
// to add resources, so members with different pasts come to agree on it.
func findMissing(keys []Key, recipients []Recipient, stored []ledger.Record) (lacking []missing) {
	byName := map[string]ledger.Record{}
	for _, r := range stored {
		byName[r.Name] = r
	}
	for _, key := range keys {
		for _, to := range recipients {
			want := missing{key: key, recipient: to, name: recordName(key.Key, to.Fingerprint)}
			have := byName[want.name]
			want.revision = have.Revision
			if r, err := parseRecord(have.Data); err == nil && r.Recipient == to.Fingerprint && r.isSound(key.Entry) {
				want.key.Resources = union(r.Resources, key.Resources)
				if len(want.key.Resources) == len(r.Resources) || slices.Contains(r.Resources, config.Everything) {
					continue
				}
			}
			lacking = append(lacking, want)
		}
	}
	return lacking
}

// Sealer seals keys to this machine's recipients.
type Sealer struct {
	Recipients []Recipient
	// Etcds has the main one first.
	Etcds []ledger.Place
}

// sealAttempts bounds how often records are read again because another member wrote one first.
const sealAttempts = 4

// Seal gives each key sound records in every etcd that needs them. With an error, it
// returns the keys that may lack some.
func (s Sealer) Seal(ctx context.Context, keys []Key) (unsealed []config.Key, err error) {
	failed := map[config.Key]bool{}
	for _, etcd := range s.Etcds {
		left := slices.DeleteFunc(slices.Clone(keys), func(key Key) bool { return len(s.Recipients) == 0 || !needs(etcd, key) })
		var failure error
		for attempt := 0; len(left) > 0 && attempt < sealAttempts; attempt++ {
			left, failure = s.sealIn(ctx, etcd, left)
			if !errors.Is(failure, ledger.ErrConflict) {
				break
			}
		}
		for _, key := range left {
			failed[key.Key] = true
		}
		err = cmp.Or(err, failure)
	}
	return slices.SortedFunc(maps.Keys(failed), config.Key.Compare), err
}

// sealIn returns the keys that it could not seal in one etcd, and why.
func (s Sealer) sealIn(ctx context.Context, etcd ledger.Place, keys []Key) (left []Key, failure error) {
	prefix := Records
	if len(keys) == 1 { // a promotion does not read the whole history
		prefix = RecordsOf(keys[0].Key.Fingerprint)
	}
	stored, err := etcd.List(ctx, prefix)
	if err != nil {
		return keys, err
	}
	var etcdErr error
	for _, m := range findMissing(keys, s.Recipients, stored) {
		data, err := seal(m.key.Entry, m.key.Resources, m.recipient)
		if err == nil && etcdErr == nil {
			_, err = etcd.Put(ctx, m.name, data, m.revision)
			if !errors.Is(err, ledger.ErrConflict) {
				etcdErr = err // the rest would each wait for the same failure
			}
		}
		if err = cmp.Or(err, etcdErr); err != nil {
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", m.key.Key, err))
			if len(left) == 0 || left[len(left)-1].Key != m.key.Key {
				left = append(left, m.key)
			}
		}
	}
	return left, failure
}

// Prove is a gate.Proof. It holds back a step that promotes a key until the key's
// records are committed, by what etcd says now. A first file, and a step that only
// adds readers, are never held. Their keys are sealed here too if etcd answers,
// because a member of an older release may promote them without asking.
func (s Sealer) Prove(ctx context.Context, in plan.Input, step *plan.Step) *status.Cause {
	promoted, added := newKeys(in.Published, step.File)
	if len(promoted) > 0 {
		if _, err := s.Seal(ctx, promoted); err != nil {
			_, hint := fault.Split(err)
			return status.Waiting.Because(status.KeyUnsealed, "no key writes before it is sealed to the recovery key, or a backup could not be read: cannot seal %w", err).
				WithHint("%s", cmp.Or(hint, "bring that etcd back, and the step is tried again"))
		}
	}
	if len(added) > 0 && in.MembersUnknown == nil {
		_, _ = s.Seal(ctx, added) // the daemon's loop tries again, and reports
	}
	return nil
}

// newKeys returns the static keys that begin to write some resource with next, and
// those that only come in. published is nil for a first file, which promotes nothing.
func newKeys(published, next *config.File) (promoted, added []Key) {
	var from config.Shape
	if published != nil {
		from = published.Shape()
	}
	patterns := config.Patterns(from, next.Shape())
	for _, key := range KeysOf(next) {
		promotes := slices.ContainsFunc(patterns, func(p string) bool { return next.Shape().WriteKey(p) == key.Key && from.WriteKey(p) != key.Key })
		adds := slices.ContainsFunc(patterns, func(p string) bool { return next.Shape().Reads(p, key.Key) && !from.Reads(p, key.Key) })
		switch {
		case promotes && published != nil:
			promoted = append(promoted, key)
		case adds:
			added = append(added, key)
		}
	}
	return promoted, added
}

// Recipients returns the fingerprints that a key has sound records for, in every etcd that needs them.
func Recipients(ctx context.Context, etcds []ledger.Place, key Key) ([]string, error) {
	var everywhere sets.Set[string]
	for _, etcd := range etcds {
		if !needs(etcd, key) {
			continue
		}
		stored, err := etcd.List(ctx, RecordsOf(key.Key.Fingerprint))
		if err != nil {
			return nil, err
		}
		here := sets.New[string]()
		for _, s := range stored {
			if r, err := parseRecord(s.Data); err == nil && r.isSound(key.Entry) && (everywhere == nil || everywhere.Has(r.Recipient)) {
				here.Insert(r.Recipient)
			}
		}
		everywhere = here
	}
	return sets.List(everywhere), nil
}

// Unseal deletes every record of a secret, and returns how many there were.
func Unseal(ctx context.Context, etcds []ledger.Place, fingerprint string) (deleted int, err error) {
	for _, etcd := range etcds {
		stored, err := etcd.List(ctx, RecordsOf(fingerprint))
		if err != nil {
			return deleted, err
		}
		for _, r := range stored {
			if err := etcd.Delete(ctx, r); err != nil {
				return deleted, err
			}
			deleted++
		}
	}
	return deleted, nil
}
