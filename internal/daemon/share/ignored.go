package share

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/klog/v2"
)

// Ignored is a record that was not acted on.
type Ignored struct {
	Record string    `json:"record"`
	Flaw   Flaw      `json:"flaw"`
	Time   time.Time `json:"time"`

	sum [sha256.Size]byte
}

func (i Ignored) String() string { return "the record " + i.Record + " in etcd " + i.Flaw.Error() }

// ignored counts each bad record once, however many passes find it.
type ignored struct {
	counts map[Flaw]int64
	// last has one for each key, and present those that this pass is to warn of.
	last    map[string]Ignored
	present []Ignored
}

func newIgnored() ignored { return ignored{counts: map[Flaw]int64{}, last: map[string]Ignored{}} }

// count counts and logs a bad record. That is enough for one that this member is about to replace.
func (i *ignored) count(ctx context.Context, key string, data []byte, err error, now time.Time) {
	flaw, _ := errors.AsType[Flaw](err)
	found := Ignored{key, flaw, now.UTC().Truncate(time.Second), sha256.Sum256(data)}
	if i.last[key].sum == found.sum {
		return
	}
	i.last[key] = found
	i.counts[flaw]++
	klog.FromContext(ctx).Error(nil, "Ignoring a shared record", "detail", found.String())
}

// report is count with a warning, for a record that stays until another member replaces it.
func (i *ignored) report(ctx context.Context, key string, data []byte, err error, now time.Time) {
	i.count(ctx, key, data, err, now)
	i.present = append(i.present, i.last[key])
}

func (i *ignored) show(v *View) {
	v.Counts, v.Unusable = maps.Clone(i.counts), i.present
	for _, key := range slices.Sorted(maps.Keys(i.last)) {
		v.Ignored = append(v.Ignored, i.last[key])
	}
}
