// Package revoke keeps the list of static keys that may never write again. It is
// a record beside the ledger, with a copy on each member's disk. The copies are
// only ever merged, so neither a restore of etcd nor a lost disk takes a key off.
package revoke

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
)

const (
	version = 1
	// RecordName is the record's name in etcd.
	RecordName = "revoked"
	fileName   = "revoked.json"
)

// Revocation is one secret that must not write. Its name is only for people.
type Revocation struct {
	Key    string    `json:"key"`
	Time   time.Time `json:"time"`
	Member string    `json:"member"`
}

// record is the stored form, in etcd and on disk.
type record struct {
	Version int `json:"version"`
	// Keys is by fingerprint, which depends on the secret alone.
	Keys map[string]Revocation `json:"keys"`
	// Taken is how many of Keys each member has on its disk. Only etcd has it.
	Taken map[string]int `json:"taken,omitempty"`
}

var errDamaged = errors.New("is damaged")

func decode(data []byte) (record, error) {
	var r record
	err := json.Unmarshal(data, &r)
	switch {
	case r.Version > version:
		return record{}, fault.Errorf("has format %d, and this keyturn knows only up to %d", r.Version, version).WithHint("upgrade keyturn on this machine")
	case err != nil || r.Version != version:
		return record{}, errDamaged
	}
	return r, nil
}

// List is one member's copy. It is safe for concurrent use.
type List struct {
	// Damage is set if the file was found damaged, and set aside.
	Damage string

	member, path string
	store        *ledger.Store
	// mu orders the changes. The maps of current are replaced, and never changed.
	mu      sync.Mutex
	current atomic.Pointer[record]
}

// Open reads the copy in a state directory. store is nil if there is no etcd.
func Open(stateDir, member string, store *ledger.Store) (*List, error) {
	l := &List{member: member, path: filepath.Join(stateDir, fileName), store: store}
	l.current.Store(&record{})
	data, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	r, err := decode(data)
	if errors.Is(err, errDamaged) {
		l.Damage = fmt.Sprintf("%s was damaged, and has been set aside as %s.damaged", l.path, fileName)
		return l, os.Rename(l.path, l.path+".damaged")
	} else if err != nil {
		return nil, fmt.Errorf("%s %w", l.path, err)
	}
	l.current.Store(&r)
	return l, nil
}

// Find returns a key's revocation, under whatever name that was made.
func (l *List) Find(key config.Key) (Revocation, bool) {
	revocation, ok := l.current.Load().Keys[key.Fingerprint]
	return revocation, ok && key.Provider.IsStatic()
}

// Revoke adds every static key of known that does not write in next, and returns
// those that are new to the list. They are on this disk even if etcd then fails.
func (l *List) Revoke(ctx context.Context, known []config.Shape, next config.Shape, now time.Time) (added []string, err error) {
	keys := map[string]Revocation{}
	for _, shape := range append(slices.Clip(known), next) {
		for _, readers := range shape.Rules {
			for _, key := range readers {
				if _, listed := l.Find(key); !listed && key.Provider.IsStatic() {
					keys[key.Fingerprint] = Revocation{key.String(), now.UTC(), l.member}
				}
			}
		}
	}
	for _, readers := range next.Rules {
		delete(keys, readers[0].Fingerprint)
	}
	l.mu.Lock()
	err = l.merge(keys, l.current.Load().Taken)
	l.mu.Unlock()
	if err != nil {
		return nil, err
	}
	for _, revocation := range keys {
		added = append(added, revocation.Key)
	}
	slices.Sort(added)
	return added, l.Sync(ctx)
}

// merge adds keys to the disk's copy, and only then to what the gate sees.
func (l *List) merge(keys map[string]Revocation, taken map[string]int) error {
	old := l.current.Load().Keys
	merged := map[string]Revocation{}
	maps.Copy(merged, keys)
	maps.Copy(merged, old)
	if len(merged) > len(old) {
		data, err := json.MarshalIndent(record{Version: version, Keys: merged}, "", "  ")
		if err == nil {
			err = statedir.WriteFile(l.path, append(data, '\n'))
		}
		if err != nil {
			return status.Waiting.Because(status.PublishFailed, "cannot write the list of revoked keys: %w", err)
		}
	}
	for _, fingerprint := range slices.Sorted(maps.Keys(merged)) {
		if _, had := old[fingerprint]; !had {
			r := merged[fingerprint]
			event := statedir.Event{Time: r.Time, Kind: statedir.Revoked, Detail: fmt.Sprintf("%s may never write again, as asked on %s", r.Key, r.Member)}
			_ = statedir.OpenArchive(filepath.Dir(l.path)).Log(event) // the list is what counts
		}
	}
	l.current.Store(&record{Version: version, Keys: merged, Taken: taken})
	return nil
}

// Sync gives the disk and etcd each what the other has. While no key is revoked,
// it writes to neither.
func (l *List) Sync(ctx context.Context) error {
	if l.store == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if err := l.syncOnce(ctx); !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
}

func (l *List) syncOnce(ctx context.Context) error {
	stored, err := l.store.Get(ctx, RecordName)
	if err != nil {
		return err
	}
	// A record that is missing or damaged is made again from the disks.
	shared, err := decode(stored.Data)
	if err != nil && !errors.Is(err, errDamaged) {
		return status.Waiting.Because(status.LedgerUnreadable, "the list of revoked keys in etcd %w", err)
	}
	if err := l.merge(shared.Keys, shared.Taken); err != nil {
		return err
	}
	keys := l.current.Load().Keys
	if len(keys) == len(shared.Keys) && shared.Taken[l.member] == len(keys) {
		return nil
	}
	next := record{Version: version, Keys: keys, Taken: map[string]int{}}
	maps.Copy(next.Taken, shared.Taken)
	next.Taken[l.member] = len(keys)
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	if _, err = l.store.Put(ctx, RecordName, data, stored.Revision); err == nil {
		l.current.Store(&next)
	}
	return err
}

// Lacking returns those of members that had not taken the whole list at the last
// Sync: their daemons are down, or too old to know of it.
func (l *List) Lacking(members []string) []string {
	r := l.current.Load()
	return slices.DeleteFunc(slices.Clone(members), func(name string) bool { return name == l.member || r.Taken[name] == len(r.Keys) })
}
