package gate

import (
	"context"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ledger"
)

const (
	// canaryLife bounds how long a canary or a trial speaks for a plugin whose key has changed.
	canaryLife = time.Minute
	// retryInterval is the pause before looking again at something that failed.
	retryInterval = 5 * time.Second
)

// canaries is this member's part in showing that the members' KMS plugins read each other.
type canaries struct {
	own    []ledger.Canary
	trials []ledger.Trial
	// Everything is done again at due, and what failed at retry.
	due, retry time.Time
	// absent are the providers that are out, and are left alone until retry.
	absent []config.Key
}

// refreshCanaries offers a canary for each KMS provider in play here, and tries
// each provider on the canaries of its name.
func (g *Gate) refreshCanaries(ctx context.Context, l *ledger.Ledger) {
	c, now := &g.canaries, g.cfg.Now()
	if m := l.Members[g.cfg.Name]; !g.members.wrote && c.own == nil {
		c.own = m.Canaries // an old endpoint may be gone, and its canary all that is left
	}
	renew, retry := !now.Before(c.due), !now.Before(c.retry)
	if renew {
		c.due = now.Add(canaryLife)
	}
	wasAbsent := c.absent
	if renew || retry {
		c.retry, c.absent = now.Add(retryInterval), nil
	}

	entries := g.kmsEntries()
	var own []ledger.Canary
	for _, e := range entries {
		if canary, ok := g.canaryFor(ctx, e, renew || retry && (c.disputed(l, e.Key) || slices.Contains(wasAbsent, e.Key))); ok {
			own = append(own, canary)
		}
	}
	offered := slices.Clone(own)
	for _, name := range l.Names() {
		if name != g.cfg.Name {
			offered = append(offered, l.Members[name].Canaries...)
		}
	}
	var trials []ledger.Trial
	for _, e := range entries {
		for n, canary := range offered {
			if canary.Key.Named() != e.Key.Named() || n < len(own) && canary.Key == e.Key {
				continue
			}
			i := slices.IndexFunc(c.trials, func(t ledger.Trial) bool { return t.Key == e.Key && t.Digest == canary.Digest })
			if i >= 0 && !renew && (c.trials[i].Passed || !retry) {
				trials = append(trials, c.trials[i])
			} else if passed, tried := g.open(ctx, e, canary); tried {
				trials = append(trials, ledger.Trial{Key: e.Key, Digest: canary.Digest, Passed: passed})
			}
		}
	}
	c.own, c.trials = own, trials
}

// disputed reports whether a member has failed to decrypt this one's canary for
// key. The mend is often to give the plugin here another key, and so another canary.
func (c *canaries) disputed(l *ledger.Ledger, key config.Key) bool {
	for _, m := range l.Members {
		for _, t := range m.Trials {
			if !t.Passed && slices.ContainsFunc(c.own, func(own ledger.Canary) bool { return own.Key == key && own.Digest == t.Digest }) {
				return true
			}
		}
	}
	return false
}

// canaryFor keeps a provider's canary for as long as a new one would show no more.
func (g *Gate) canaryFor(ctx context.Context, e config.Entry, renew bool) (ledger.Canary, bool) {
	c := &g.canaries
	var old ledger.Canary
	i := slices.IndexFunc(c.own, func(canary ledger.Canary) bool { return canary.Key == e.Key })
	if i >= 0 {
		old = c.own[i]
	}
	if i >= 0 && !renew || slices.Contains(c.absent, e.Key) {
		return old, i >= 0
	}
	fresh, err := g.cfg.Cluster.Seal(ctx, e)
	if err != nil {
		c.absent = append(c.absent, e.Key)
		return old, i >= 0
	}
	if i >= 0 && old.Sealed.KeyID == fresh.Sealed.KeyID {
		if passed, tried := g.open(ctx, e, old); passed || !tried {
			return old, true
		}
	}
	return fresh, true
}

func (g *Gate) open(ctx context.Context, e config.Entry, canary ledger.Canary) (passed, tried bool) {
	if slices.Contains(g.canaries.absent, e.Key) {
		return false, false
	}
	passed, err := g.cfg.Cluster.Open(ctx, e, canary)
	if err != nil {
		g.canaries.absent = append(g.canaries.absent, e.Key)
	}
	return passed, err == nil
}

// publishedPluginOut reports whether a plugin of the published file could not be
// asked. Peers that move to a new endpoint wait for its trials.
func (g *Gate) publishedPluginOut() bool {
	return g.published != nil && slices.ContainsFunc(g.published.KMSEntries(), func(e config.Entry) bool {
		return slices.Contains(g.canaries.absent, e.Key)
	})
}

// kmsEntries returns the KMS providers of the source and of every config that
// the API server may be using.
func (g *Gate) kmsEntries() []config.Entry {
	files := []*config.File{g.published, g.source}
	for _, shape := range slices.Concat(g.tracker.Running, g.tracker.Draining) {
		if f, ok := g.cfg.Disk.Get(shape.Hash); ok {
			files = append(files, f)
		}
	}
	var entries []config.Entry
	for _, f := range files {
		if f == nil {
			continue
		}
		for _, e := range f.KMSEntries() {
			if !slices.ContainsFunc(entries, func(have config.Entry) bool { return have.Key == e.Key }) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}
