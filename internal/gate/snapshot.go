package gate

import (
	"context"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/confirm"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Facts are what the passes have found. Package assess puts them into words.
type Facts struct {
	Member             string
	HasServer, HasEtcd bool
	// Source is nil while SourceErr is set, and Published before the first publish.
	Source, Published *config.File
	SourceHash        string
	SourceErr         error
	Tracker           confirm.Tracker
	// Ledger is the last one read, and LedgerErr is set if reading or writing it has failed since.
	Ledger    *ledger.Ledger
	LedgerErr error
	// Survey is what Decision was made on. It is nil until the first is.
	Survey   *survey.Survey
	Decision plan.Decision
	// Accepted means that nothing rejects the source, although a Hold may keep it waiting.
	Accepted bool
	// Failure, if set, is why the pass or its step did not go through.
	Failure *status.Cause
	// Ahead are the steps still to come.
	Ahead   []status.Step
	Rewrite demand.Order
	SaveErr error
	// Looks is the last call of LookAgain that a pass has answered.
	Looks int64
	// Tampering is what someone else last did to the published file.
	Tampering  string
	TamperedAt time.Time
	// Tamperings, and Restores of etcd, count since the daemon started.
	Tamperings, Restores int64
}

// Unconfirmed reports whether there is an API server that has yet to confirm the published file.
func (f *Facts) Unconfirmed() bool {
	return f.HasServer && f.Published != nil && f.Tracker.Evidence == ""
}

// Snapshot is the gate at one moment. It is never changed once made.
type Snapshot struct {
	Facts
	// At is zero until the first pass has ended.
	At       time.Time
	Approved []status.Allowance
	// Done are the steps taken towards this source.
	Done []status.Step
	// PluginOut means that a KMS plugin of the published file could not be asked.
	PluginOut bool
	// Own is this member's record as it should be in the ledger.
	Own ledger.Member

	machine survey.Machine
}

// Snapshot returns what the gate concluded last.
func (g *Gate) Snapshot() *Snapshot { return g.snapshot.Load() }

func (g *Gate) takeSnapshot(ctx context.Context) {
	r := g.Requests.current.Load()
	s := &Snapshot{
		Facts: g.Facts, At: g.cfg.Now(), Approved: r.approved, Done: r.done,
		PluginOut: g.Trials.AnyOut(g.Published), Own: g.member(), machine: g.machine(),
	}
	g.snapshot.Store(s)
	if g.cfg.OnSnapshot != nil {
		g.summary = g.cfg.OnSnapshot(ctx, s)
	}
}

// SurveyFor looks at the cluster as a pass would if the source were another.
func (g *Gate) SurveyFor(ctx context.Context, source *config.File) *survey.Survey {
	m := g.Snapshot().machine
	m.Source = source
	if g.cfg.Etcd == nil {
		return survey.Alone(ctx, m)
	}
	l, err := g.cfg.Etcd.Load(ctx)
	return survey.Take(ctx, m, g.cfg.Etcd, l, err, g.cfg.Now())
}
