package confirm

import (
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// startWander is how far the start that one process reports may move.
const startWander = 1500 * time.Millisecond

// Counters are what a server shows of its reloads.
type Counters struct {
	Started     time.Time `json:"started"`
	Reloads     int64     `json:"reloads"`
	Failures    int64     `json:"failures"`
	ReportsHash bool      `json:"reportsHash,omitempty"`
}

func countersOf(o apiserver.Observation) *Counters {
	return &Counters{o.Started.UTC(), o.Reloads, o.Failures, o.ReportsHash}
}

// since returns a lower bound of what o has counted since c, and whether the server
// seems to have restarted. Its start time wanders by a second, and moves when the
// clock is set, so a new start time alone does not make its counts new.
func (c *Counters) since(o apiserver.Observation) (reloads, failures int64, restarted bool) {
	if c == nil || o.Reloads < c.Reloads || o.Failures < c.Failures {
		return o.Reloads, o.Failures, true
	}
	return o.Reloads - c.Reloads, o.Failures - c.Failures, o.Started.Sub(c.Started).Abs() > startWander
}

// ExpectKMS notes the files that the server may be loading. One that cannot
// reach a plugin counts its failure only after its poll, the plugin's timeout to
// load and twice that for the health check, and is quiet until then.
func (t *Tracker) ExpectKMS(files ...*config.File) {
	t.kmsWait = 0
	for _, file := range files {
		var sum time.Duration
		for _, entry := range file.KMSEntries() {
			sum += 3 * entry.KMS.Timeout
			if entry.Key.Provider == config.KMSv1 {
				sum += 2 * entry.KMS.Timeout // its health check makes two calls
			}
		}
		t.kmsWait = max(t.kmsWait, sum)
	}
}

// pollLimit is PollLimit, which allows a minute for the KMS, or more where they may need it.
func (t *Tracker) pollLimit() time.Duration { return PollLimit + max(0, t.kmsWait-time.Minute) }

// infer confirms the published file on a server that does not say what it runs.
func (t *Tracker) infer(o apiserver.Observation, now time.Time) {
	reloads, failures, restarted := t.Latest.since(o)
	if restarted || reloads > 0 {
		t.failing = false
	} else if failures > 0 && !t.quietSince.IsZero() {
		t.failing = true
	}
	if restarted || reloads+failures > 0 || t.quietSince.IsZero() {
		t.quietSince = now
	}
	reloads, _, restarted = t.Before.since(o)
	// Ages are compared, and not times: if the clock has been set, that has moved
	// the server's start, while the publish's age comes from the monotonic clock.
	startedSince := now.Sub(o.Started) < now.Sub(t.PublishedAt)
	switch {
	case t.seenDown, restarted && startedSince, len(t.Running) == 1:
		t.confirm(status.ByRestart)
	case t.Origin == Sole && reloads > 0:
		t.confirm(status.ByReload)
	case o.AutoReload && t.mayHaveLoaded() && now.Sub(t.quietSince) >= t.pollLimit():
		// The reload or restart may have been onto an earlier file. But a server
		// whose file differs from what it runs counts a reload or a failure at
		// every poll, and this one has counted neither.
		t.confirm(status.ByQuiet)
	case t.Running[0].Hash == plan.Unencrypted.Hash:
		// It has a config now, and there is no telling which.
		t.runs(plan.Unknown)
	}
}

// mayHaveLoaded reports whether the server may have loaded the published file. It has
// no reload to show for one that it was running already, and the reload of a
// foreign file may have been counted before keyturn noticed the file.
func (t *Tracker) mayHaveLoaded() bool {
	reloads, _, restarted := t.Before.since(t.last)
	return reloads > 0 || restarted || t.Origin == Foreign || t.Index(plan.Unknown.Hash) >= 0
}
