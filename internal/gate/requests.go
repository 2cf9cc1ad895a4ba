package gate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// requests is the part of the record that belongs to one source, and that the
// operator and the rewriter change between passes or during one. A value is
// never changed once stored.
type requests struct {
	// source is the hash of the last valid source, and sourceErr why the file is not that now.
	source    string
	sourceErr error
	approved  []status.Allowance
	done      []status.Step
	// rewriteFor is the source, present or to come, that a rewrite has been asked for.
	rewriteFor string
	rewrites   int64
	// rewritten is the last order that was fulfilled.
	rewritten RewriteOrder
	// cleanSince is when a rewrite for this source first found nothing more to move.
	cleanSince time.Time
	// forgotten are the peers that were removed with no etcd.
	forgotten []string
}

// amend changes the requests. The next save makes that last.
func (g *Gate) amend(change func(*requests)) {
	g.saving.Lock()
	defer g.saving.Unlock()
	r := *g.requests.Load()
	change(&r)
	g.requests.Store(&r)
}

// save is for a pass.
func (g *Gate) save() error {
	g.saving.Lock()
	defer g.saving.Unlock()
	g.saved = g.record
	g.saved.Tracked = g.Tracker.Record
	return g.cfg.Disk.Save(g.requests.Load().in(g.saved))
}

func (r *requests) in(record statedir.Record) statedir.Record {
	record.Source, record.Approved, record.Steps, record.RewriteFor = r.source, r.approved, r.done, r.rewriteFor
	if len(r.forgotten) > 0 {
		record.Seen = maps.Clone(record.Seen)
		maps.DeleteFunc(record.Seen, func(name string, _ int64) bool { return slices.Contains(r.forgotten, name) })
	}
	return record
}

// Approve grants allowances to the current source, which hash must name.
func (g *Gate) Approve(ctx context.Context, hash string, allow []status.Allowance) (sourceHash string, err error) {
	g.amend(func(r *requests) {
		switch sourceHash = r.source; {
		case r.sourceErr != nil:
			err = fmt.Errorf("the source is refused, and no approval changes that: %w", r.sourceErr)
		case !text.IsHashPrefix(hash, r.source):
			err = fault.Errorf("%q is not the hash of the source, which is %s; nothing was approved", hash, text.ShortHash(r.source)).
				WithHint(`look at "keyturn status" again, as the file may have changed`)
		default:
			err = g.grant(ctx, r, allow)
		}
	})
	return sourceHash, err
}

// grant changes r only if the approval is on disk.
func (g *Gate) grant(ctx context.Context, r *requests, allow []status.Allowance) error {
	words := make([]string, len(allow))
	for i, a := range allow {
		words[i] = string(a)
	}
	granted := *r
	granted.approved = union(r.approved, allow)
	err := g.cfg.Disk.Log(statedir.Event{Time: g.cfg.Now(), Kind: statedir.Approved, Hash: r.source, Detail: strings.Join(words, ",")})
	if err == nil {
		err = g.cfg.Disk.Save(granted.in(g.saved))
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

// Rescan has the next pass take nothing on the word of an earlier scan or hook.
func (g *Gate) Rescan() { g.rescan.Store(true) }

// LookAgain has the next pass ask the API server afresh. A snapshot with at least
// the returned Looks is of such a pass.
func (g *Gate) LookAgain() int64 { return g.looks.Add(1) }
