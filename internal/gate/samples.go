package gate

import (
	"context"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ledger"
)

// sampleLife bounds how long a sample or a trial speaks for a plugin whose key has changed.
const sampleLife = time.Minute

// samples is this member's part in showing that the members' KMS plugins read each other.
type samples struct {
	own    []ledger.Sample
	trials []ledger.Trial
	// Everything is done again at due, and what failed at retry.
	due, retry time.Time
	// absent are the providers that are out, and are left alone until retry.
	absent []config.Key
}

// refreshSamples offers a sample for each KMS provider in play here, and tries
// each provider on the samples of its name.
func (g *Gate) refreshSamples(ctx context.Context, l *ledger.Ledger) {
	c, now := &g.samples, g.cfg.Now()
	if m := l.Members[g.cfg.Name]; !g.registered && c.own == nil {
		c.own = m.Samples // an old endpoint may be gone, and its sample all that is left
	}
	renew, retry := !now.Before(c.due), !now.Before(c.retry)
	if renew {
		c.due = now.Add(sampleLife)
	}
	wasAbsent := c.absent
	if renew || retry {
		c.retry, c.absent = now.Add(retryInterval), nil
	}

	entries := g.kmsEntries()
	var own []ledger.Sample
	for _, e := range entries {
		if sample, ok := g.sampleFor(ctx, e, renew || retry && (c.disputed(l, e.Key) || slices.Contains(wasAbsent, e.Key))); ok {
			own = append(own, sample)
		}
	}
	offered := slices.Clone(own)
	for _, name := range l.Names() {
		if name != g.cfg.Name {
			offered = append(offered, l.Members[name].Samples...)
		}
	}
	var trials []ledger.Trial
	for _, e := range entries {
		for n, sample := range offered {
			if sample.Key.Named() != e.Key.Named() || n < len(own) && sample.Key == e.Key {
				continue
			}
			i := slices.IndexFunc(c.trials, func(t ledger.Trial) bool { return t.Key == e.Key && t.Digest == sample.Digest })
			if i >= 0 && !renew && (c.trials[i].Passed || !retry) {
				trials = append(trials, c.trials[i])
			} else if passed, tried := g.open(ctx, e, sample); tried {
				trials = append(trials, ledger.Trial{Key: e.Key, Digest: sample.Digest, Passed: passed})
			}
		}
	}
	c.own, c.trials = own, trials
}

// disputed reports whether a member has failed to decrypt this one's sample for
// key. The mend is often to give the plugin here another key, and so another sample.
func (c *samples) disputed(l *ledger.Ledger, key config.Key) bool {
	for _, m := range l.Members {
		for _, t := range m.Trials {
			if !t.Passed && slices.ContainsFunc(c.own, func(own ledger.Sample) bool { return own.Key == key && own.Digest == t.Digest }) {
				return true
			}
		}
	}
	return false
}

// sampleFor keeps a provider's sample for as long as a new one would show no more.
func (g *Gate) sampleFor(ctx context.Context, e config.Entry, renew bool) (ledger.Sample, bool) {
	c := &g.samples
	var old ledger.Sample
	i := slices.IndexFunc(c.own, func(sample ledger.Sample) bool { return sample.Key == e.Key })
	if i >= 0 {
		old = c.own[i]
	}
	if i >= 0 && !renew || slices.Contains(c.absent, e.Key) {
		return old, i >= 0
	}
	fresh, err := g.cfg.Plugins.Seal(ctx, e)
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

func (g *Gate) open(ctx context.Context, e config.Entry, sample ledger.Sample) (passed, tried bool) {
	if slices.Contains(g.samples.absent, e.Key) {
		return false, false
	}
	passed, err := g.cfg.Plugins.Open(ctx, e, sample)
	if err != nil {
		g.samples.absent = append(g.samples.absent, e.Key)
	}
	return passed, err == nil
}

// publishedPluginOut reports whether a plugin of the published file could not be
// asked. Peers that move to a new endpoint wait for its trials.
func (g *Gate) publishedPluginOut() bool {
	return g.Published != nil && slices.ContainsFunc(g.Published.KMSEntries(), func(e config.Entry) bool {
		return slices.Contains(g.samples.absent, e.Key)
	})
}

// kmsEntries returns the KMS providers of the source and of every config that
// the API server may be using.
func (g *Gate) kmsEntries() []config.Entry {
	files := []*config.File{g.Published, g.Source}
	for _, shape := range slices.Concat(g.Tracker.Running, g.Tracker.Draining) {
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
