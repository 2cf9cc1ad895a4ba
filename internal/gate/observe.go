package gate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// How often to ask the API server. Its answer is over a megabyte.
const (
	watchInterval = time.Second
	slowInterval  = 10 * time.Second
	idleInterval  = time.Minute
	eagerFor      = 3 * time.Minute
	observeLimit  = 5 * time.Second
)

var errStale = errors.New("its answer came too late to go by")

// observeInterval returns how often to ask, as things stand.
func (f *Facts) observeInterval(now time.Time) time.Duration {
	switch settled := f.Tracker.Evidence != "" && f.Tracker.Answered(); {
	case settled && f.Survey != nil && f.Survey.FailedPremise != nil:
		return slowInterval
	case settled:
		return idleInterval
	case f.Tracker.Down() || now.Sub(f.Tracker.PublishedAt) < eagerFor:
		return watchInterval
	case f.Published == nil:
		return watchInterval * 2
	}
	return slowInterval
}

// observe asks the API server what it runs, if that is due or forced, and ends drains.
func (g *Gate) observe(ctx context.Context, force bool) {
	if !g.HasServer {
		return
	}
	// The manifest comes first: a server that has restarted since was started from this one or a later.
	if g.cfg.Setup != nil {
		g.setup = g.cfg.Setup()
	}
	g.Tracker.SetOtherFile(g.setup.OtherFile)
	g.Tracker.NewSource = ""
	if g.Source != nil {
		if _, archived := g.cfg.Disk.Get(g.SourceHash); !archived {
			g.Tracker.NewSource = g.SourceHash
		}
	}
	if force || g.cfg.Now().Sub(g.observed) >= g.observeInterval(g.cfg.Now()) {
		limited, cancel := context.WithTimeout(ctx, observeLimit)
		defer cancel()
		asked := g.cfg.Now()
		o, err := g.cfg.Server.Observe(limited)
		if ctx.Err() != nil {
			return
		}
		answered := g.cfg.Now()
		if err == nil && answered.Sub(asked) > 2*observeLimit {
			err = errStale // this process was held up, and the time that passed would count as quiet
		}
		g.observed = asked
		g.Tracker.ExpectKMS(archived(g.cfg.Disk, g.Tracker.Running)...)
		g.Tracker.Observe(o, err, answered, g.shapeOf)
	}
	g.Tracker.Tick(g.cfg.Now())
}

// shapeOf finds a config that the API server may be running.
func (g *Gate) shapeOf(hash string) (config.Shape, bool) {
	if i := g.Tracker.Index(hash); i >= 0 {
		return g.Tracker.Running[i], true
	}
	if g.Source != nil && g.Source.Hash() == hash {
		return g.Source.Shape(), true
	}
	if f, ok := g.cfg.Disk.Get(hash); ok {
		return f.Shape(), true
	}
	return config.Shape{}, false
}

// nextLook returns how soon there may be something new that sends no event.
func (g *Gate) nextLook(d plan.Decision) time.Duration {
	if !g.HasServer {
		return 0
	}
	now := g.cfg.Now()
	wait := min(ledger.Heartbeat, g.observed.Add(g.observeInterval(g.cfg.Now())).Sub(now))
	if left := g.Tracker.Tick(now); left > 0 {
		wait = min(wait, left)
	}
	if g.verifying() {
		wait = min(wait, watchInterval)
	}
	if left := g.Rewrites.DrainLeft(); left > 0 {
		wait = min(wait, left)
	}
	if d.Wait != nil && d.Wait.Phase != status.Refused {
		wait = min(wait, retryInterval)
	}
	return max(wait, 10*time.Millisecond)
}

// verifying reports whether the last survey was waiting for the server to renew its Lease.
func (f *Facts) verifying() bool {
	return f.Survey != nil && f.Survey.MembersUnknown == nil && f.Survey.FailedPremise != nil && f.Survey.FailedPremise.Reason == status.Verifying
}

// server is what a survey needs to know of the API server.
func (g *Gate) server() survey.Server {
	s := survey.Server{Observation: g.Tracker.Last(), AskedAt: g.observed, Answers: g.Tracker.Answered(), Down: g.Tracker.Down(), Elsewhere: g.Tracker.Elsewhere()}
	if g.Published != nil && g.cfg.KMSOut != nil {
		s.CannotRenew = g.cfg.KMSOut(g.Published.Shape().WriteKey(ledger.LeaseResource))
	}
	if trouble := g.Tracker.Trouble(g.cfg.Now()); trouble != nil && trouble.Reason == status.APIServerElsewhere {
		s.Elsewhere = trouble
	}
	return s
}

// kmsEntries returns the KMS providers of the source and of every config that
// the API server may be using.
func (f *Facts) kmsEntries(archive survey.Archive) []config.Entry {
	files := append([]*config.File{f.Published, f.Source}, archived(archive, slices.Concat(f.Tracker.Running, f.Tracker.Draining))...)
	var entries []config.Entry
	for _, file := range files {
		if file == nil {
			continue
		}
		for _, e := range file.KMSEntries() {
			if !slices.ContainsFunc(entries, func(have config.Entry) bool { return have.Key == e.Key }) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// archived returns the files of those shapes that are in the archive.
func archived(archive survey.Archive, shapes []config.Shape) (files []*config.File) {
	for _, shape := range shapes {
		if f, ok := archive.Get(shape.Hash); ok {
			files = append(files, f)
		}
	}
	return files
}
