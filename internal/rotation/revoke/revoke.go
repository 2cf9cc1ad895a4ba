// Package revoke sees to it that keys only move forward. It keeps the list of
// revoked keys, which may never write again, and of replaced ones, which need an
// approval to. Each member has a copy on its disk, and one beside the ledger. The
// copies are only ever merged, so neither a restore of etcd nor a lost disk takes
// a key off.
package revoke

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

const (
	version  = 1
	fileName = "revoked.json"
)

// Revocation is one secret that must not write. Its name is only for people.
type Revocation struct {
	Key    string    `json:"key"`
	Time   time.Time `json:"time"`
	Member string    `json:"member"`
}

// storedList is the form in etcd and on disk.
type storedList struct {
	Version int    `json:"version"`
	Keys    keySet `json:"keys"`
	// Replaced needs no record of its own: no other member, of whatever release, rewrites this one.
	Replaced replacements `json:"replaced,omitempty"`
}

// keySet is by fingerprint, which depends on the secret alone.
type keySet map[string]Revocation

// with returns the union. Where both have a key, the entry is that of s.
func (s keySet) with(other keySet) keySet {
	union := keySet{}
	maps.Copy(union, other)
	maps.Copy(union, s)
	return union
}

var (
	etcdFormat = record.Format[storedList]{Version: version}
	diskFormat = record.Format[storedList]{Version: version, Indent: true, Newline: true}
)

// Config describes one member.
type Config struct {
	StateDir, Member string
	// Archive, if set, is the state directory's, and saves parsing its files again.
	Archive *statedir.Archive
	// Store is nil if there is no etcd.
	Store record.ListKV
}

// List is one member's copy. It is safe for concurrent use.
type List struct {
	Config
	// Damage is set if the file was found damaged, and set aside.
	Damage []string

	// mu orders the changes. The maps are replaced, and never changed.
	mu  sync.Mutex
	own atomic.Pointer[storedList]
	// lists are the members', as they were last read.
	lists atomic.Pointer[map[string]keySet]
	// noted are the write keys that NoteFinished last dealt with. It is nil if another
	// key may have written since. A long history is slow to read for every edit.
	noted atomic.Pointer[map[string]bool]
}

func (l *List) path() string { return filepath.Join(l.StateDir, fileName) }

// Open reads the copy in the state directory.
func Open(cfg Config) (*List, error) {
	if cfg.Archive == nil {
		cfg.Archive = statedir.OpenArchive(cfg.StateDir)
	}
	l := &List{Config: cfg}
	own, _, err := statedir.Load(diskFormat, l.path(), &l.Damage)
	own.Version = version
	l.own.Store(&own)
	l.lists.Store(&map[string]keySet{})
	return l, err
}

// names returns the name that each key had, by fingerprint.
func (s keySet) names() map[string]string {
	names := map[string]string{}
	for fingerprint, r := range s {
		names[fingerprint] = r.Key
	}
	return names
}

// Names returns the name that each revoked key had, by fingerprint.
func (l *List) Names() map[string]string { return l.own.Load().Keys.names() }

// Find returns a key's revocation, under whatever name that was made.
func (l *List) Find(key config.Key) (Revocation, bool) {
	revocation, ok := l.own.Load().Keys[key.Fingerprint]
	return revocation, ok && key.Provider.IsStatic()
}

// Revoke adds every static key of known that does not write in next, and returns
// those that are new to the list. They are on this disk even if etcd then fails.
func (l *List) Revoke(ctx context.Context, known []config.Shape, next config.Shape, now time.Time) (added []string, err error) {
	keys := keySet{}
	for _, shape := range append(slices.Clip(known), next) {
		for _, key := range shape.AllKeys() {
			if _, listed := l.Find(key); !listed && key.Provider.IsStatic() {
				keys[key.Fingerprint] = Revocation{key.String(), now.UTC(), l.Member}
			}
		}
	}
	for _, key := range next.WriteKeys() {
		delete(keys, key.Fingerprint)
	}
	l.mu.Lock()
	err = l.store(keys, nil)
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

// withEarlierKeys returns other members' revocations, and with them the keys that this machine had
// retired by then. A revocation is meant for every earlier key, and its member may not have known them all.
// It returns nil if none of theirs is new.
func (l *List) withEarlierKeys(theirs keySet) keySet {
	var latest Revocation
	for fingerprint, r := range theirs {
		if _, had := l.own.Load().Keys[fingerprint]; !had && !r.Time.Before(latest.Time) {
			latest = r
		}
	}
	if latest == (Revocation{}) {
		return nil
	}
	earlier := keySet{}
	lives := l.Archive.Lives()
	for _, life := range lives {
		if life.Key.Provider.IsStatic() {
			earlier[life.Key.Fingerprint] = Revocation{life.Key.String(), latest.Time, latest.Member}
		}
	}
	for _, life := range lives {
		if life.Retired.IsZero() || life.Retired.After(latest.Time) {
			delete(earlier, life.Key.Fingerprint)
		}
	}
	return theirs.with(earlier)
}

// store adds keys to the disk's copy, and only then to what the gate sees.
func (l *List) store(revoked keySet, replaced replacements) error {
	next := *l.own.Load()
	old, merged := next.Keys, next.Keys.with(revoked)
	replaced = next.Replaced.with(replaced)
	if len(merged) == len(old) && maps.Equal(replaced, next.Replaced) {
		return nil
	}
	next.Keys, next.Replaced = merged, replaced
	if err := statedir.Store(diskFormat, l.path(), next); err != nil {
		return status.Waiting.Because(status.PublishFailed, "cannot write the list of revoked keys: %w", err)
	}
	l.own.Store(&next)
	for _, fingerprint := range slices.Sorted(maps.Keys(merged)) {
		if _, had := old[fingerprint]; !had {
			r := merged[fingerprint]
			event := statedir.Event{Time: r.Time, Kind: statedir.Revoked, Detail: fmt.Sprintf("%s may never write again, as asked on %s", r.Key, r.Member)}
			_ = l.Archive.Log(event) // the list is what counts
		}
	}
	return nil
}
