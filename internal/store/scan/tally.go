package scan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
)

// finding is all that a scan learns about one object.
type finding struct {
	Object
	// also holds shorter known names that fit the value as well as Key does.
	also []config.Key
	// revision is when the object was last written.
	revision int64
	// body is the stored value after the key's name.
	body []byte
	// content is the object itself. Only Reveal asks for it.
	content []byte
	// rescue is the spare key that reads the object. If outage is set, that is
	// why it could not be told whether this key, or any, does.
	rescue *reader
	outage error
}

type usageID struct {
	resource string
	key      config.Key
	keyID    string
}

// tally adds findings up to a Result.
type tally struct {
	result  Result
	usage   map[usageID]*Usage
	rescues map[*reader]*Rescue
	wrapped map[usageID]Wrapped // with no resource
}

func newTally() *tally {
	return &tally{usage: map[usageID]*Usage{}, rescues: map[*reader]*Rescue{}, wrapped: map[usageID]Wrapped{}}
}

func (t *tally) add(f *finding) {
	t.count(f, f.Key)
	for _, key := range f.also {
		t.count(f, key)
	}
	if f.Resource == "" && len(t.result.Unmapped) < maxListed {
		t.result.Unmapped = append(t.result.Unmapped, f.Path)
	}
	if f.Err != nil && len(t.result.Unreadable) < maxListed {
		t.result.Unreadable = append(t.result.Unreadable, f.Object)
	}
	if f.Resource != "" && f.Key.Provider.IsKMS() {
		t.keepWrapped(f)
	}
	if f.rescue != nil {
		t.credit(f)
	}
}

// keepWrapped prefers a readable object's key, so that one damaged value does
// not stand for a whole KMS.
func (t *tally) keepWrapped(f *finding) {
	id := usageID{key: f.Key, keyID: f.KeyID}
	kept, ok := t.wrapped[id]
	better := !ok || (f.Err == nil && (kept.Unreadable || f.revision < kept.Revision))
	if !better {
		return
	}
	if sealed, ok := wrappedIn(f.Key.Provider, f.body); ok {
		t.wrapped[id] = Wrapped{Key: f.Key, Sealed: sealed, Unreadable: f.Err != nil, Revision: f.revision}
	}
}

func (t *tally) credit(f *finding) {
	rescue := t.rescues[f.rescue]
	if rescue == nil {
		rescue = &Rescue{Key: f.rescue.key.String(), Hash: f.rescue.origin.Hash()}
		if f.rescue.knownAs != (config.Key{}) {
			rescue.KnownAs = f.rescue.knownAs.String()
		}
		t.rescues[f.rescue] = rescue
	}
	if f.outage != nil {
		rescue.Outage = f.outage.Error()
	} else {
		rescue.Objects++
	}
}

func (t *tally) count(f *finding, key config.Key) {
	id := usageID{f.Resource, key, f.KeyID}
	u := t.usage[id]
	if u == nil {
		u = &Usage{Resource: f.Resource, Key: key, KeyID: f.KeyID}
		t.usage[id] = u
	}
	u.Objects++
	u.Bytes += int64(f.Size)
	if f.Err != nil {
		u.Unreadable++
	}
	if f.Corrupt {
		u.Corrupt++
	}
}

func (t *tally) finish() *Result {
	r := t.result
	r.Usage = make([]Usage, 0, len(t.usage))
	for _, u := range t.usage {
		r.Usage = append(r.Usage, *u)
	}
	slices.SortFunc(r.Usage, func(a, b Usage) int {
		return cmp.Or(strings.Compare(a.Resource, b.Resource), strings.Compare(a.Key.String(), b.Key.String()), strings.Compare(a.KeyID, b.KeyID))
	})
	for _, rescue := range t.rescues {
		r.Rescues = append(r.Rescues, *rescue)
	}
	slices.SortFunc(r.Rescues, func(a, b Rescue) int {
		return cmp.Or(strings.Compare(a.Key, b.Key), strings.Compare(a.Hash, b.Hash))
	})
	r.Wrapped = slices.SortedFunc(maps.Values(t.wrapped), func(a, b Wrapped) int {
		return cmp.Or(strings.Compare(a.Key.String(), b.Key.String()), strings.Compare(a.Sealed.KeyID, b.Sealed.KeyID))
	})
	return &r
}
