package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Requests is the part of the saved state that changes between passes, or during
// one: what the operator has approved for the source, and the steps taken towards it.
// It writes the state file, so that a request and a pass never undo each other's part.
type Requests struct {
	disk       Disk
	now        func() time.Time
	rewriteFor func() string

	// mu is held to change current or to write the file. Readers take no lock.
	mu      sync.Mutex
	current atomic.Pointer[requests]
	// saved is the passes' part of the file, as it was last written.
	saved statedir.Record
}

// requests is never changed once stored.
type requests struct {
	// source is the hash of the last valid source, and sourceErr why the file is not that now.
	source    string
	sourceErr error
	approved  []status.Allowance
	done      []status.Step
	// forgotten are the peers that were removed with no etcd.
	forgotten []string
}

func newRequests(disk Disk, now func() time.Time) *Requests {
	q := &Requests{disk: disk, now: now, saved: disk.Record()}
	q.current.Store(&requests{source: q.saved.Source, sourceErr: errors.New("it has not been read yet"), approved: q.saved.Approved, done: q.saved.Steps})
	return q
}

// amend changes the requests. The next save makes that last.
func (q *Requests) amend(change func(*requests)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := *q.current.Load()
	change(&r)
	q.current.Store(&r)
}

// merge returns the passes' record with the requests filled in.
func (q *Requests) merge(record statedir.Record, r *requests) statedir.Record {
	record.Source, record.Approved = r.source, r.approved
	record.Steps, record.RewriteFor = r.done, q.rewriteFor()
	if len(r.forgotten) > 0 {
		record.Seen = maps.Clone(record.Seen)
		maps.DeleteFunc(record.Seen, func(name string, _ int64) bool { return slices.Contains(r.forgotten, name) })
	}
	return record
}

func (q *Requests) saveWith(record statedir.Record) (err error) {
	q.amend(func(r *requests) {
		q.saved = record
		err = q.disk.Save(q.merge(record, r))
	})
	return err
}

// Save implements demand.Journal.
func (q *Requests) Save() (err error) {
	q.amend(func(r *requests) { err = q.disk.Save(q.merge(q.saved, r)) })
	return err
}

// NoteStep implements demand.Journal.
func (q *Requests) NoteStep(sourceHash string, step status.Step) {
	q.amend(func(r *requests) {
		if r.source == sourceHash && !slices.Contains(r.done, step) {
			r.done = append(slices.Clip(r.done), step)
		}
	})
}

func (q *Requests) dropApprovals() { q.amend(func(r *requests) { r.approved = nil }) }

// useUpApprovals is for a source that has been reached. Objects may still be
// stale then, so the approval for a rewrite stays.
func (q *Requests) useUpApprovals() {
	q.amend(func(r *requests) {
		r.approved = slices.DeleteFunc(slices.Clone(r.approved), func(a status.Allowance) bool { return a != status.AllowChanges })
	})
}

// Allows reports whether the current source has an approval.
func (q *Requests) Allows(a status.Allowance) bool {
	return slices.Contains(q.current.Load().approved, a)
}

// Approve grants allowances to the current source, which hash must name.
func (q *Requests) Approve(ctx context.Context, hash string, allow []status.Allowance) (sourceHash string, err error) {
	q.amend(func(r *requests) {
		sourceHash = r.source
		switch {
		case r.sourceErr != nil:
			err = fmt.Errorf("the source is refused, and no approval changes that: %w", r.sourceErr)
		case !text.IsHashPrefix(hash, r.source):
			err = fault.Errorf("%q is not the hash of the source, which is %s; nothing was approved", hash, text.ShortHash(r.source)).
				WithHint(`look at "keyturn status" again, as the file may have changed`)
		default:
			err = q.grant(ctx, r, allow)
		}
	})
	return sourceHash, err
}

// grant changes r only if the approval is on disk.
func (q *Requests) grant(ctx context.Context, r *requests, allow []status.Allowance) error {
	words := make([]string, len(allow))
	for i, a := range allow {
		words[i] = string(a)
	}
	granted := *r
	granted.approved = union(r.approved, allow)
	err := q.disk.Log(statedir.Event{Time: q.now(), Kind: statedir.Approved, Hash: r.source, Detail: strings.Join(words, ",")})
	if err == nil {
		err = q.disk.Save(q.merge(q.saved, &granted))
	}
	if err != nil {
		return fmt.Errorf("cannot record the approval: %w", err)
	}
	*r = granted
	klog.FromContext(ctx).Info("Approved", "hash", r.source, "allow", strings.Join(words, ","))
	return nil
}

func union(a, b []status.Allowance) []status.Allowance {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
