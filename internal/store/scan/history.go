package scan

import (
	"math"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// valuesAt returns the value of each key that existed at a revision. With
// deleted, it returns the last value of each that had been deleted by then.
func (db *database) valuesAt(revision int64, deleted bool) (values []*change) {
	for i := range db.changes {
		c := &db.changes[i]
		replaced := db.hasNext(i) && db.changes[i+1].revision <= revision
		switch {
		case c.revision > revision || replaced || c.deleted != deleted:
		case !deleted:
			values = append(values, c)
		case i > 0 && db.hasNext(i-1) && !db.changes[i-1].deleted:
			values = append(values, &db.changes[i-1])
		}
	}
	return values
}

// hasNext reports whether the key of change i has a later change.
func (db *database) hasNext(i int) bool {
	return i+1 < len(db.changes) && db.changes[i+1].key == db.changes[i].key
}

// find returns where a key's change is, or would be.
func (db *database) find(key string, revision int64) (i int, found bool) {
	return slices.BinarySearchFunc(db.changes, key, func(c change, key string) int { return c.compare(key, revision) })
}

// Revisions returns the first and the last revision at which the snapshot has
// every object. Before the first, it has only those that did not change until then.
func (s *Snapshot) Revisions() (first, last int64) { return s.compacted, s.latest }

// At returns a view of the snapshot at a revision, where 0 is the last. With deleted,
// the view has only what had been deleted by then, as it last was. It needs no Close.
func (s *Snapshot) At(revision int64, deleted bool) *Snapshot {
	if revision == 0 {
		revision = math.MaxInt64
	}
	view := *s
	view.live = s.valuesAt(revision, deleted)
	return &view
}

// State is what became of a Version.
type State string

// The states of a Version.
const (
	Current  State = "current"
	Replaced State = "replaced"
	Deleted  State = "deleted"
)

// Version is one value that an object has had, without its content.
type Version struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Revision is when it was written.
	Revision int64 `json:"revision"`
	State    State `json:"state"`
	// Key is written as in "aescbc/key1", and is "identity" for plaintext.
	Key string `json:"key"`
}

// History calls each for every value that the snapshot has of the objects that
// wanted selects, in order of path and revision. It decrypts nothing.
func (s *Snapshot) History(wanted func(resource.Object) bool, each func(Version) error) error {
	return guard(func() error {
		for i, c := range s.changes {
			o, ok := s.locate(c.key)
			if !ok || c.deleted || !wanted(o) {
				continue
			}
			key, _, _ := labels{}.identify(c.value)
			v := Version{Resource: o.Resource, Namespace: o.Namespace, Name: o.Name, Revision: c.revision, State: Current, Key: key.String()}
			if s.hasNext(i) && s.changes[i+1].deleted {
				v.State = Deleted
			} else if s.hasNext(i) {
				v.State = Replaced
			}
			if err := each(v); err != nil {
				return err
			}
		}
		return nil
	})
}

// Count returns how many objects wanted selects, by resource.
func (s *Snapshot) Count(wanted func(resource.Object) bool) map[string]int {
	counts := map[string]int{}
	for _, c := range s.live {
		if o, ok := s.locate(c.key); ok && wanted(o) {
			counts[o.Resource]++
		}
	}
	return counts
}

func (s *Snapshot) locate(key string) (resource.Object, bool) {
	path, ok := strings.CutPrefix(key, s.root)
	if !ok {
		return resource.Object{}, false
	}
	return resource.Locate(path)
}
