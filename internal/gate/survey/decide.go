package survey

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// retryInterval is the least pause before a scan is repeated for a step that waits.
const retryInterval = 5 * time.Second

// Scans keeps the last scan, so that a step which waits does not keep etcd busy.
// Its zero value has none.
type Scans struct {
	stored *plan.Stored
	// serials are the ledger's from before the scan began. While they are the
	// same, no member can have begun to write a key that the scan did not find.
	serials ledger.Serials
	// fresh means that a step may rest on the scan. After that it serves until
	// expires, but only to go on waiting.
	fresh   bool
	expires time.Time
}

// Age ends the time in which a step may rest on the scan.
func (c *Scans) Age() { c.fresh = false }

// Revision returns etcd's at the scan that a step may rest on, and 0 if there is none.
func (c *Scans) Revision() int64 {
	if !c.fresh {
		return 0
	}
	return c.stored.Revision
}

// Next is plan.Next, with whatever scan that asks for.
func (s *Survey) Next(ctx context.Context, last *Scans, now func() time.Time) plan.Decision {
	d := plan.Next(s.Input)
	if d.Ask == nil {
		return d
	}
	q, in := *d.Ask, s.Input
	serials := s.Ledger.Serials()
	if last.stored != nil && maps.Equal(last.serials, serials) {
		in.Stored = last.stored
		if d := plan.Next(in); d.Ask == nil && (last.fresh || (d.Wait != nil && now().Before(last.expires))) {
			return d
		}
	}

	began := now()
	stored, empty, err := s.etcd.Scan(ctx, q, s.Known())
	// A step that waits for long keeps etcd busy for about 1% of the time.
	rest := min(max(100*now().Sub(began), retryInterval), 10*time.Minute)
	denied := func(u plan.Usage) bool { return u.Key.Provider.IsKMS() && u.Unreadable > 0 }
	if slices.ContainsFunc(stored.Usage, denied) {
		rest = max(rest, kmsclient.Backoff().Duration)
	}
	switch {
	case kmsclient.IsFragile(err):
		stored, rest = plan.Stored{Failure: err}, kmsclient.Backoff().Duration
	case err != nil:
		stored, rest = plan.Stored{Failure: err}, retryInterval
	case empty && !s.newCluster:
		stored = plan.Stored{Failure: errEmpty}
	}
	stored.Question, in.Stored = q, &stored
	*last = Scans{}
	if ctx.Err() == nil {
		*last = Scans{&stored, serials, true, now().Add(rest)}
	}
	d = plan.Next(in)
	if d.Ask != nil {
		return plan.Decision{Wait: status.Waiting.Because(status.NoEvidence, "the scan did not answer what the step depends on")}
	}
	return d
}
