// Package gate reserves the next step in the ledger, publishes it and follows it
// until it is live. It reaches the world only through the interfaces below, so
// that a simulation can run it unchanged.
package gate

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/trials"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/reloader"
)

// Disk is the state directory and the published file. See statedir.Dir.
type Disk interface {
	survey.Archive
	Put(data []byte) error
	Log(statedir.Event) error
	Record() statedir.Record
	Save(statedir.Record) error
	PublishedPath() string
	ReadPublished() (statedir.Content, error)
	Publish(*config.File) error
}

// Server is the API server beside this daemon.
type Server interface {
	Observe(context.Context) (apiserver.Observation, error)
}

// Etcd is what a survey reads, and the ledger. See survey.Store.
type Etcd interface {
	survey.Etcd
	Load(context.Context) (*ledger.Ledger, error)
	Swap(context.Context, *ledger.Ledger) error
}

// Hold lets another loop keep a source back: it returns why, or nil. step is
// the one that would be published, or nil if there is none or it has to wait.
// It is called during a pass, and again before a reservation, and must be quick.
type Hold func(in plan.Input, step *plan.Step) *status.Cause

// Proof may hold back a step that is about to be published. Unlike a Hold, it may
// take its time, and ask the world afresh.
type Proof func(context.Context, plan.Input, *plan.Step) *status.Cause

// Config describes one member.
type Config struct {
	Name, ID string
	// Lease is the name that the API server's Lease has, unless it shows another.
	Lease string
	Disk  Disk
	// Server may be nil: then nothing is ever confirmed.
	Server Server
	// Etcd may be nil: then dropping a key takes an approval, and one API server is
	// assumed unless MayHavePeers. Otherwise Server and Plugins are required.
	Etcd         Etcd
	MayHavePeers bool
	Plugins      trials.Plugins
	// SampleLife is the time between checks of this member's samples, if that is under a minute.
	SampleLife time.Duration
	// Setup, if set, holds the daemon's flags against the API server's manifest.
	Setup func() survey.Setup
	// KMSOut, if set, reports whether a provider of the published file fails its check.
	KMSOut func(config.Key) bool
	// Drain is how long a write may be in flight.
	Drain       time.Duration
	AutoRewrite bool
	// Hooks may be nil. Only those that come before a step are run here.
	Hooks *hooks.Hooks
	// Holds are asked about each decision. One that rejects the source outweighs any that only waits.
	Holds []Hold
	// Proofs are asked, in order, before each step is published.
	Proofs []Proof
	// OnPublish, if set, is told of each step that has been published.
	OnPublish func(hooks.Event)
	// OnSnapshot, if set, is given each new Snapshot, and returns what the other
	// members are to be told of it.
	OnSnapshot func(context.Context, *Snapshot) ledger.Summary
	Now        func() time.Time
}

// Gate is a reloader.Gate. Next, a step's Commit and Done make up a pass, and
// are called one at a time. The other methods may be called at any time, and
// never wait for a pass.
type Gate struct {
	// Requests, Rewrites and Trials take what is asked of the gate between passes.
	Requests *Requests
	Rewrites *demand.Demand
	Trials   *trials.Trials

	cfg Config
	// run tells this process from an earlier one, or a twin, with the same ID.
	run string

	snapshot atomic.Pointer[Snapshot]
	// rescan is set when what is stored, or a hook's answer, may have changed.
	rescan atomic.Bool
	// looks counts the calls of LookAgain.
	looks atomic.Int64

	// The rest belongs to the passes. Facts becomes the next snapshot.
	Facts
	record statedir.Record
	// past is the record that this process started with.
	past     statedir.Record
	setup    survey.Setup
	renewals survey.Renewals
	observed time.Time
	scans    survey.Scans
	summary  ledger.Summary
	// registered is whether this process has written its record in the ledger.
	registered bool
	// attempt is the config that this pass handed to the reloader.
	attempt *config.File
	failure failure
	// routeFor is what Facts.Ahead was planned for.
	routeFor routeBasis
}

var _ reloader.Gate = (*Gate)(nil)

// New returns a gate that does nothing until it is asked.
func New(cfg Config) *Gate {
	r := cfg.Disk.Record()
	g := &Gate{cfg: cfg, run: rand.Text(), record: r, past: r, summary: ledger.Summary{Phase: status.Starting}}
	g.Facts = Facts{Member: cfg.Name, HasServer: cfg.Server != nil, HasEtcd: cfg.Etcd != nil}
	g.Tracker.Drain = cfg.Drain
	if g.HasServer {
		g.Tracker.Record = r.Tracked
	}
	g.Requests = newRequests(cfg.Disk, cfg.Now)
	g.Rewrites = demand.New(demand.Config{Member: cfg.Name, Auto: cfg.AutoRewrite, Drain: cfg.Drain, Journal: g.Requests, Now: cfg.Now}, r.Source, r.RewriteFor)
	g.Requests.rewriteFor = g.Rewrites.AskedFor
	g.Trials = &trials.Trials{Member: cfg.Name, Plugins: cfg.Plugins, SampleLife: cfg.SampleLife, Now: cfg.Now}
	g.snapshot.Store(&Snapshot{Facts: g.Facts})
	return g
}

// Rescan has the next pass repeat any scan, and any hook that failed.
func (g *Gate) Rescan() { g.rescan.Store(true) }

// LookAgain has the next pass ask the API server afresh. A snapshot with at least
// the returned Looks is of such a pass.
func (g *Gate) LookAgain() int64 { return g.looks.Add(1) }

// save writes the state. It is for a pass.
func (g *Gate) save() error {
	record := g.record
	record.Tracked = g.Tracker.Record
	return g.Requests.saveWith(record)
}
