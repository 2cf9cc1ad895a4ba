// Package trials shows that the members' KMS plugins can read each other: each
// decrypts a sample that the others have encrypted and put in the ledger.
//
// A denied Decrypt can take a plugin, and its API server, out of service. So a
// plugin that is new or has changed first tries the samples in the ledger, and its
// own goes there only once those open. Only the plugin with the wrong key is denied.
package trials

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

const (
	// maxSampleLife bounds how long a sample speaks for a plugin whose key has changed.
	maxSampleLife = time.Minute
	// trialLife is how long a pass stands while neither plugin changes. It is
	// also the life of a sample that nobody has any use for yet.
	trialLife = time.Hour
	// retryInterval is how long a plugin that did not answer is left alone.
	retryInterval = 5 * time.Second
)

// Plugins makes and tries samples. See ledger.Plugins.
type Plugins interface {
	Seal(context.Context, config.Entry) (ledger.Sample, error)
	Open(context.Context, config.Entry, ledger.Sample) (bool, error)
}

// Trials is one member's part. Only Retry may be called beside the other methods.
type Trials struct {
	Member  string
	Plugins Plugins
	// SampleLife is the time between checks of this member's samples, if that is under a minute.
	SampleLife time.Duration
	Now        func() time.Time

	// Samples and Results are what goes into the ledger, as of the last Refresh.
	Samples []ledger.Sample
	Results []ledger.Trial

	known map[config.Key]*plugin
	retry atomic.Bool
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

// Retry has the next Refresh check each plugin, and repeat the trials that failed.
func (s *Trials) Retry() { s.retry.Store(true) }

// Expire ends the life of this member's samples.
func (s *Trials) Expire() {
	for _, p := range s.known {
		p.checked = time.Time{}
	}
}

// Refresh tries each of the KMS providers on the samples of its name, and offers a
// sample for each that may. It reports whether a plugin has a key that it did not
// have before, so that it may now decrypt what it could not.
func (s *Trials) Refresh(ctx context.Context, l *ledger.Ledger, entries []config.Entry) (newKey bool) {
	announced := l.Members[s.Member].Samples
	retry := s.retry.Swap(false)
	plugins := map[config.Key]*plugin{}
	for _, e := range entries {
		p := s.known[e.Key]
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
		life := min(cmp.Or(s.SampleLife, maxSampleLife), maxSampleLife)
		if !hasRivals(l, s.Member, entries, e) {
			life = trialLife
		}
		newKey = s.checkSample(ctx, e, p, life) || newKey
		plugins[e.Key] = p
	}

	// What is announced stays so. The rest comes in one at a time, so that of two
	// new endpoints of one name the second has to open the sample of the first.
	var own, others []ledger.Sample
	for _, name := range l.Names() {
		if name != s.Member {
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
			if _, all := s.tryAll(ctx, e, p, slices.Concat(own, others)); all && s.stillOpensOwn(ctx, e, p) {
				own = append(own, p.sample)
			}
		}
	}

	s.known = plugins
	s.Samples, s.Results = nil, nil
	for _, e := range entries {
		p := plugins[e.Key]
		if isIn(own, p) {
			s.Samples = append(s.Samples, p.sample)
		}
		trials, _ := s.tryAll(ctx, e, p, slices.Concat(own, others))
		s.Results = append(s.Results, trials...)
	}
	return newKey
}

// hasRivals reports whether any other plugin may have to open e's sample.
func hasRivals(l *ledger.Ledger, self string, entries []config.Entry, e config.Entry) bool {
	return slices.ContainsFunc(l.Names(), func(name string) bool { return name != self }) ||
		slices.ContainsFunc(entries, func(other config.Entry) bool { return other.Key != e.Key && other.Key.Named() == e.Key.Named() })
}

// checkSample keeps a plugin's sample for as long as a new one would show no more,
// and reports whether it has replaced it.
func (s *Trials) checkSample(ctx context.Context, e config.Entry, p *plugin, life time.Duration) (replaced bool) {
	now := s.Now()
	if (p.out && now.Before(p.retry)) || (!p.out && now.Sub(p.checked) < life) {
		return false
	}
	fresh, err := s.Plugins.Seal(ctx, e)
	same := false
	if err == nil && p.sample.Digest != "" && p.sample.Sealed.KeyID == fresh.Sealed.KeyID {
		same, err = s.Plugins.Open(ctx, e, p.sample)
	}
	if err != nil {
		p.fail(ctx, err, now)
		return false
	}
	p.checked, p.out = now, false
	if !same {
		p.sample, p.trials = fresh, nil
	}
	return !same
}

// tryAll returns the trials of e on the samples of its name, and whether it opened all.
func (s *Trials) tryAll(ctx context.Context, e config.Entry, p *plugin, offered []ledger.Sample) (trials []ledger.Trial, all bool) {
	all = true
	kept, now := map[string]trial{}, s.Now()
	for _, sample := range offered {
		if sample.Key.Named() != e.Key.Named() || sample.Digest == p.sample.Digest {
			continue
		}
		t, tried := p.trials[sample.Digest]
		if !p.out && !now.Before(t.again) {
			if passed, err := s.Plugins.Open(ctx, e, sample); err != nil {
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
func (s *Trials) stillOpensOwn(ctx context.Context, e config.Entry, p *plugin) bool {
	if !p.newlyPassed {
		return true
	}
	passed, err := s.Plugins.Open(ctx, e, p.sample)
	switch {
	case err != nil:
		p.fail(ctx, err, s.Now())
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

// AnyOut reports whether a plugin of a config, which may be nil, could not be
// asked. Peers that move to a new endpoint wait for its trials.
func (s *Trials) AnyOut(f *config.File) bool {
	return f != nil && slices.ContainsFunc(f.KMSEntries(), func(e config.Entry) bool {
		p := s.known[e.Key]
		return p != nil && p.out
	})
}
