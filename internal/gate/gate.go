// Package gate is the protocol around the plan: it gathers the evidence, asks
// for the next step, reserves it in the ledger, publishes it and follows it
// until it is live. It reaches the world only through the interfaces below, so
// that a simulation can run it unchanged.
package gate

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/confirm"
	"github.com/keyturn-project/keyturn/internal/hooks"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/ledger"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/reloader"
)

// Disk is the state directory and the published file. See state.Dir.
type Disk interface {
	ReadPublished() (statedir.Content, error)
	Publish(*config.File) error
	PublishedPath() string
	Put(data []byte) error
	Get(hash string) (*config.File, bool)
	Files() []*config.File
	Log(statedir.Event) error
	Record() statedir.Record
	Save(statedir.Record) error
}

// Server is the API server beside this daemon.
type Server interface {
	Observe(context.Context) (apiserver.Observation, error)
}

// Cluster is etcd and the KMS plugins. See ledger.Store and ledger.Plugins.
type Cluster interface {
	Load(context.Context) (*ledger.Ledger, error)
	Swap(context.Context, *ledger.Ledger) error
	Others(context.Context) (bool, error)
	// Leases also reports whether the API server's prefix is empty.
	Leases(context.Context) (leases []ledger.Lease, empty bool, err error)
	// Scan answers q from all that was stored when it was called, or fails.
	Scan(ctx context.Context, q plan.Question, known []config.Shape) (stored plan.Stored, empty bool, err error)
	Seal(context.Context, config.Entry) (ledger.Canary, error)
	Open(context.Context, config.Entry, ledger.Canary) (bool, error)
}

// Config describes one member.
type Config struct {
	Name, ID string
	// Lease is the name that the API server's Lease has, unless it shows another.
	Lease string
	Disk  Disk
	// Server may be nil: then nothing is ever confirmed.
	Server Server
	// Cluster may be nil: then one API server is assumed, and dropping a key
	// takes an approval. Otherwise Server is required.
	Cluster Cluster
	// Drain is how long a write may be in flight.
	Drain       time.Duration
	AutoRewrite bool
	// Hooks may be nil. Only those that come before a step are run here.
	Hooks *hooks.Hooks
	// OnPublish, if set, is told of each step that has been published.
	OnPublish func(hooks.Event)
	// OnView, if set, is told that View has changed.
	OnView func()
	Now    func() time.Time
}

// Gate is a reloader.Gate. Its methods are safe for concurrent use.
type Gate struct {
	cfg Config
	// run tells this process from an earlier one, or a twin, with the same ID.
	run string

	view atomic.Pointer[View]
	// rescan is set when what is stored, or a hook's mind, may have changed.
	rescan atomic.Bool

	mu      sync.Mutex
	record  statedir.Record // but for Live, which tracker holds
	tracker confirm.Tracker
	// source is nil while sourceErr is set, and published before the first publish.
	source, published *config.File
	sourceHash        string
	sourceErr         error
	observed          time.Time
	members           membership
	canaries          canaries
	evidence          evidence
	report            report
}

var _ reloader.Gate = (*Gate)(nil)

// New returns a gate that does nothing until it is asked.
func New(cfg Config) *Gate {
	g := &Gate{cfg: cfg, run: rand.Text(), record: cfg.Disk.Record()}
	g.tracker.Drain = cfg.Drain
	if cfg.Server != nil {
		g.tracker.Record = g.record.Live
	}
	g.view.Store(&View{Status: status.Status{
		Cause:  status.Cause{Phase: status.Starting, Message: "the first pass has not ended"},
		Member: cfg.Name,
	}})
	return g
}

func (g *Gate) save() error {
	g.record.Live = g.tracker.Record
	return g.cfg.Disk.Save(g.record)
}
