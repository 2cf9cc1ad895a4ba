package revoke

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

// Records starts the name of each member's list in etcd. A member writes only its
// own, and copies the others' into it. So each list shows what its member knows.
const Records = "revoked/"

// Sync takes in the other members' lists, and keeps this one's in etcd up to date.
// While no key is revoked or replaced, it writes nothing.
func (l *List) Sync(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		own, err := l.fetch(ctx)
		if err == nil {
			err = l.publish(ctx, own)
		}
		if !errors.Is(err, record.ErrConflict) {
			return err
		}
	}
}

// fetch merges every list in etcd that is sound, and returns this member's record.
func (l *List) fetch(ctx context.Context) (own record.Stored, err error) {
	if l.Store == nil {
		return own, nil
	}
	records, err := l.Store.List(ctx, Records)
	if err != nil {
		return own, err
	}
	lists, all := map[string]keySet{}, keySet{}
	var replaced replacements
	for _, stored := range records {
		member := strings.TrimPrefix(stored.Name, Records)
		if member == l.Member {
			own = stored
		}
		r, err := etcdFormat.Decode(stored.Data)
		if errors.Is(err, record.ErrDamaged) {
			continue // its member makes it again
		} else if err != nil {
			return own, status.Waiting.Because(status.LedgerUnreadable, "%s's list of revoked keys %w", member, err)
		}
		lists[member], all = r.Keys, all.with(r.Keys)
		replaced = replaced.with(r.Replaced)
	}
	l.lists.Store(&lists)
	return own, l.store(l.withEarlierKeys(all), replaced)
}

func (l *List) publish(ctx context.Context, own record.Stored) error {
	r := l.own.Load()
	if l.Store == nil || len(r.Keys)+len(r.Replaced) == 0 {
		return nil
	}
	data, err := etcdFormat.Encode(*r, own.Data)
	if err != nil || bytes.Equal(data, own.Data) {
		return err
	}
	_, err = l.Store.Put(ctx, Records+l.Member, data, own.Revision)
	return err
}

// Read returns the names of the keys that any member has revoked, by fingerprint. It changes nothing.
func Read(ctx context.Context, store record.ListKV) (map[string]string, error) {
	records, err := store.List(ctx, Records)
	all := keySet{}
	for _, stored := range records {
		list, decodeErr := etcdFormat.Decode(stored.Data)
		if errors.Is(decodeErr, record.ErrNewer) {
			return nil, fmt.Errorf("a list of revoked keys %w", decodeErr)
		}
		all = all.with(list.Keys)
	}
	return all.names(), err
}

// Lacking returns those of members that had not taken the whole list when etcd was
// last read: their daemons are down, or too old to know of it.
func (l *List) Lacking(members []string) []string {
	lists, known := *l.lists.Load(), l.own.Load().Keys
	return slices.DeleteFunc(slices.Clone(members), func(name string) bool {
		return name == l.Member || len(lists[name].with(known)) == len(lists[name])
	})
}

// IsSuperseded reports whether the members' lists, as etcd stores them, have a key as
// revoked or replaced. It passes over a list that it cannot read.
func IsSuperseded(lists [][]byte, key config.Key) bool {
	var replaced replacements
	for _, data := range lists {
		list, err := etcdFormat.Decode(data)
		if err != nil {
			continue
		}
		if _, revoked := list.Keys[key.Fingerprint]; revoked {
			return true
		}
		replaced = replaced.with(list.Replaced)
	}
	return replaced[idOf(key)].isReplaced()
}
