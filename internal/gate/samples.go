package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Members show that their KMS plugins read each other by opening each other's
// samples. A denied Decrypt can take a plugin, and its API server, out of
// service. So a plugin that is new or has changed first tries the samples in the
// ledger, and its own goes there only once those open: whoever has the wrong key
// is the only one to be denied.

const (
	// maxSampleLife bounds how long a sample speaks for a plugin whose key has changed.
	maxSampleLife = time.Minute
	// trialLife is how long a pass stands while neither plugin changes. It is
	// also the life of a sample that nobody has any use for yet.
	trialLife = time.Hour
)

// samples is this member's part in that.
type samples struct {
	plugins map[config.Key]*plugin
	// own and trials are what goes into the ledger.
	own    []ledger.Sample
	trials []ledger.Trial
}

// plugin is what is known of the plugin behind one provider.
type plugin struct {
	// sample has no digest until one has been made. It last stood for the plugin at checked.
	sample  ledger.Sample
	checked time.Time
	// trials are by the digest of the sample that was tried.
	trials map[string]trial
	// newlyPassed means that a trial has passed since the plugin last opened its own sample.
	newlyPassed bool
	// out means that it failed a call. It is left alone until retry.
	out    bool
	retry  time.Time
	denied wait.Backoff
}

type trial struct {
	passed bool
	again  time.Time
	denied wait.Backoff
}

// RetryKMS has the next pass check each plugin and repeat the trials that failed.
func (g *Gate) RetryKMS() { g.retryKMS.Store(true) }

// recheck ends the life of this member's samples.
func (s *samples) recheck() {
	for _, p := range s.plugins {
		p.checked = time.Time{}
	}
}

// refreshSamples tries each KMS provider in play here on the samples of its
// name, and offers a sample for each that may.
func (g *Gate) refreshSamples(ctx context.Context, l *ledger.Ledger) {
	s, entries, announced := &g.samples, g.kmsEntries(), l.Members[g.cfg.Name].Samples
	retry := g.retryKMS.Swap(false)
	plugins := map[config.Key]*plugin{}
	for _, e := range entries {
		p := s.plugins[e.Key]
		if p == nil {
			p = &plugin{denied: kmsclient.Backoff()}
			if i := slices.IndexFunc(announced, func(sample ledger.Sample) bool { return sample.Key == e.Key }); i >= 0 {
				p.sample = announced[i] // an old endpoint may be gone, and its sample all that is left
			}
		}
		if retry {
			p.checked, p.retry = time.Time{}, time.Time{}
			p.forget(false)
		}
		life := min(cmp.Or(g.cfg.SampleLife, maxSampleLife), maxSampleLife)
		if !hasRivals(l, g.cfg.Name, entries, e) {
			life = trialLife
		}
		g.checkSample(ctx, e, p, life)
		plugins[e.Key] = p
	}

	// What is announced stays so. The rest comes in one at a time, so that of two
	// new endpoints of one name the second has to open the sample of the first.
	var own, others []ledger.Sample
	for _, name := range l.Names() {
		if name != g.cfg.Name {
			others = append(others, l.Members[name].Samples...)
		}
	}
	isIn := func(list []ledger.Sample, p *plugin) bool {
		return slices.ContainsFunc(list, func(sample ledger.Sample) bool { return sample.Digest == p.sample.Digest })
	}
	for _, e := range entries {
		if p := plugins[e.Key]; isIn(announced, p) {
			own = append(own, p.sample)
		}
	}
	for _, e := range entries {
		if p := plugins[e.Key]; p.sample.Digest != "" && !isIn(own, p) {
			if _, all := g.tryAll(ctx, e, p, slices.Concat(own, others)); all && g.stillOpensOwn(ctx, e, p) {
				own = append(own, p.sample)
			}
		}
	}

	*s = samples{plugins: plugins}
	for _, e := range entries {
		p := plugins[e.Key]
		if isIn(own, p) {
			s.own = append(s.own, p.sample)
		}
		trials, _ := g.tryAll(ctx, e, p, slices.Concat(own, others))
		s.trials = append(s.trials, trials...)
	}
}

// hasRivals reports whether any other plugin may have to open e's sample.
func hasRivals(l *ledger.Ledger, self string, entries []config.Entry, e config.Entry) bool {
	return slices.ContainsFunc(l.Names(), func(name string) bool { return name != self }) ||
		slices.ContainsFunc(entries, func(other config.Entry) bool { return other.Key != e.Key && other.Key.Named() == e.Key.Named() })
}

// checkSample keeps a plugin's sample for as long as a new one would show no more.
func (g *Gate) checkSample(ctx context.Context, e config.Entry, p *plugin, life time.Duration) {
	now := g.cfg.Now()
	if (p.out && now.Before(p.retry)) || (!p.out && now.Sub(p.checked) < life) {
		return
	}
	fresh, err := g.cfg.Plugins.Seal(ctx, e)
	same := false
	if err == nil && p.sample.Digest != "" && p.sample.Sealed.KeyID == fresh.Sealed.KeyID {
		same, err = g.cfg.Plugins.Open(ctx, e, p.sample)
	}
	if err != nil {
		p.fail(ctx, err, now)
		return
	}
	p.checked, p.out = now, false
	if !same {
		p.sample, p.trials = fresh, nil
		g.scans = survey.Scans{} // what it could not decrypt before, it may now
	}
}

// tryAll returns the trials of e on the samples of its name, and whether it opened all.
func (g *Gate) tryAll(ctx context.Context, e config.Entry, p *plugin, offered []ledger.Sample) (trials []ledger.Trial, all bool) {
	all = true
	kept, now := map[string]trial{}, g.cfg.Now()
	for _, sample := range offered {
		if sample.Key.Named() != e.Key.Named() || sample.Digest == p.sample.Digest {
			continue
		}
		t, tried := p.trials[sample.Digest]
		if !p.out && !now.Before(t.again) {
			if passed, err := g.cfg.Plugins.Open(ctx, e, sample); err != nil {
				p.fail(ctx, err, now)
			} else {
				t, tried = t.next(passed, now), true
				p.newlyPassed = p.newlyPassed || passed
			}
		}
		if tried {
			kept[sample.Digest] = t
		}
		if tried && !p.out {
			trials = append(trials, ledger.Trial{Key: e.Key, Digest: sample.Digest, Passed: t.passed})
		}
		all = all && t.passed && !p.out
	}
	p.trials = kept
	return trials, all
}

// stillOpensOwn makes sure that the plugin which passed the trials is the one that
// made the sample. It may have been given the right key in between.
func (g *Gate) stillOpensOwn(ctx context.Context, e config.Entry, p *plugin) bool {
	if !p.newlyPassed {
		return true
	}
	passed, err := g.cfg.Plugins.Open(ctx, e, p.sample)
	switch {
	case err != nil:
		p.fail(ctx, err, g.cfg.Now())
	case passed:
		p.newlyPassed = false
	default:
		p.sample, p.checked = ledger.Sample{}, time.Time{}
	}
	return passed
}

func (t trial) next(passed bool, now time.Time) trial {
	if passed {
		return trial{passed: true, again: now.Add(trialLife)}
	}
	if t.denied.Duration == 0 {
		t.denied = kmsclient.Backoff()
	}
	t.passed, t.again = false, now.Add(t.denied.Step())
	return t
}

// fail notes a call that says nothing of the plugin's key.
func (p *plugin) fail(ctx context.Context, err error, now time.Time) {
	p.out, p.retry = true, now.Add(retryInterval)
	if kmsclient.IsFragile(err) {
		p.retry = now.Add(p.denied.Step())
	}
	if ctx.Err() == nil {
		p.forget(true) // it may come back with other rights
	}
}

// forget drops the trials that had this outcome.
func (p *plugin) forget(passed bool) {
	maps.DeleteFunc(p.trials, func(_ string, t trial) bool { return t.passed == passed })
}

// publishedPluginOut reports whether a plugin of the published file could not be
// asked. Peers that move to a new endpoint wait for its trials.
func (g *Gate) publishedPluginOut() bool {
	return g.Published != nil && slices.ContainsFunc(g.Published.KMSEntries(), func(e config.Entry) bool {
		p := g.samples.plugins[e.Key]
		return p != nil && p.out
	})
}

// kmsEntries returns the KMS providers of the source and of every config that
// the API server may be using.
func (g *Gate) kmsEntries() []config.Entry {
	files := append([]*config.File{g.Published, g.Source}, g.archived(slices.Concat(g.Tracker.Running, g.Tracker.Draining))...)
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

// archived returns the files of those shapes that are in the archive.
func (g *Gate) archived(shapes []config.Shape) (files []*config.File) {
	for _, shape := range shapes {
		if f, ok := g.cfg.Disk.Get(shape.Hash); ok {
			files = append(files, f)
		}
	}
	return files
}
