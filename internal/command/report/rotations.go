package report

import (
	"context"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Rotation is one change of the write keys. One that was made by editing the
// source has no Member, By, Completed or ScanRevision.
type Rotation struct {
	Started time.Time `json:"started"`
	// By asked for it, on Member.
	By      string   `json:"by,omitempty"`
	Member  string   `json:"member,omitempty"`
	NewKeys []string `json:"newKeys"`
	// FromKeyIDs has the key ID that each KMS provider left.
	FromKeyIDs map[string]string `json:"fromKeyIDs,omitempty"`
	// Rewritten counts the objects that this machine moved.
	Rewritten int64     `json:"rewritten"`
	Completed time.Time `json:"completed,omitzero"`
	// ScanRevision is the etcd revision at which a scan found nothing stale.
	ScanRevision int64        `json:"scanRevision,omitempty"`
	Retirements  []Retirement `json:"retirements,omitempty"`

	record *ledger.Rotation
}

// Retirement is a step that dropped keys from this machine's published file.
type Retirement struct {
	Time time.Time `json:"time"`
	Keys []string  `json:"keys"`
	// ScanRevision is the etcd revision at which a scan found that nothing needed
	// them. It is absent if an approval stood in for that, if someone else wrote
	// the file, or if an older keyturn kept no note.
	ScanRevision int64 `json:"scanRevision,omitempty"`
}

// readHistory adds to this machine's history what only etcd has.
func (f *facts) readHistory(ctx context.Context) {
	if f.archive != nil {
		f.history, f.lives = f.archive.History(), f.archive.Lives()
	}
	if f.store != nil {
		f.records, f.historyErr = rotation.Load(ctx, f.store)
		f.history = append(f.history, statedir.Unrecorded(f.history, f.records.Rotations)...)
	}
}

func (f *facts) rotations() []Rotation {
	rotations := slices.Concat(f.recordedRotations(), f.editedRotations())
	slices.SortStableFunc(rotations, func(a, b Rotation) int { return a.Started.Compare(b.Started) })
	during := func(at time.Time) *Rotation {
		next := slices.IndexFunc(rotations, func(r Rotation) bool { return r.Started.After(at) })
		if next < 0 {
			next = len(rotations)
		}
		if next == 0 { // the keys were rotated before keyturn came, so there is no rotation to add to
			rotations, next = slices.Insert(rotations, 0, Rotation{Started: at, NewKeys: []string{}}), 1
		}
		return &rotations[next-1]
	}
	for _, e := range f.history {
		if e.Kind == statedir.Rewritten {
			during(e.Time).Rewritten += e.Objects
		}
		retiredThen := func(m statedir.Milestone) bool { return m.Kind == statedir.KeyRetired && m.Time.Equal(e.Time) }
		if keys := f.keysWhere(func(life statedir.Life) bool { return slices.ContainsFunc(life.Past, retiredThen) }); e.Hash != "" && len(keys) > 0 {
			r := during(e.Time)
			r.Retirements = append(r.Retirements, Retirement{e.Time, keys, e.Revision})
		}
	}
	return append([]Rotation{}, rotations...)
}

func (f *facts) keysWhere(wanted func(statedir.Life) bool) (keys []string) {
	for _, life := range f.lives {
		if wanted(life) {
			keys = append(keys, life.Key.String())
		}
	}
	return keys
}

func (f *facts) recordedRotations() (rotations []Rotation) {
	for _, e := range f.history {
		record := e.Rotation
		if record == nil {
			continue
		}
		i := slices.IndexFunc(rotations, func(r Rotation) bool { return record.Is(r.record) })
		if i < 0 {
			i, rotations = len(rotations), append(rotations, Rotation{
				Started: record.Started, By: record.By, Member: record.Member, NewKeys: record.KeyNames(), FromKeyIDs: record.From, record: record,
			})
		}
		if !record.Completed.IsZero() {
			rotations[i].Completed, rotations[i].ScanRevision = record.Completed, record.ScanRevision
		}
	}
	return rotations
}

// editedRotations are the promotions that no recorded rotation accounts for.
func (f *facts) editedRotations() (rotations []Rotation) {
	recorded := map[config.Key]bool{}
	for _, e := range f.history {
		if e.Rotation != nil {
			for _, key := range e.Rotation.Keys {
				recorded[key] = true
			}
		}
	}
	for _, life := range f.lives {
		wroteFromStart := life.Original && life.Promoted.Equal(life.Added)
		if life.Promoted.IsZero() || wroteFromStart || recorded[life.Key] {
			continue
		}
		i := slices.IndexFunc(rotations, func(r Rotation) bool { return r.Started.Equal(life.Promoted) })
		if i < 0 {
			i, rotations = len(rotations), append(rotations, Rotation{Started: life.Promoted})
		}
		rotations[i].NewKeys = append(rotations[i].NewKeys, life.Key.String())
	}
	return rotations
}
