// Package confirm works out, from what an API server shows of itself, which
// configs it may be running. It does no I/O and is told the time.
package confirm

import (
	"errors"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// PollLimit is how long a server may take to act on a new file: its poll of one
// minute, and ample time to load the file and check its KMS providers.
const PollLimit = 150 * time.Second

// crowdMemory is how long one address is distrusted after two servers have answered at it.
const crowdMemory = 5 * time.Minute

// Record is what a Tracker keeps across restarts. Its JSON form is part of the
// state format.
type Record struct {
	plan.Server
	// Given is false until there is a published file.
	Given bool `json:"given,omitempty"`
	// PublishedAt is no earlier than the moment the published file appeared.
	PublishedAt time.Time `json:"publishedAt,omitzero"`
	// Evidence is set once the published file is confirmed.
	Evidence status.Evidence `json:"evidence,omitempty"`
	// Origin is where the published file came from, while it is unconfirmed.
	Origin Origin `json:"origin,omitempty"`
	// Latest is the last answer of the server, and Before the last from before the publish.
	Latest *Counters `json:"latest,omitempty"`
	Before *Counters `json:"before,omitempty"`
	// Unpublished is set while the server is known by its hash to read another file.
	Unpublished *Unpublished `json:"unpublished,omitempty"`
}

// Origin decides what a reload proves when the server does not say what it loaded.
type Origin string

// The origins.
const (
	Sole    Origin = "sole"    // published over a confirmed file: a reload can only be of this one
	Stacked Origin = "stacked" // published over an unconfirmed file
	Foreign Origin = "foreign" // written by someone else
	Adopted Origin = "adopted" // there before keyturn was
)

// Tracker follows one API server. Whatever it has not seen leaves the set of
// configs too large, which delays steps and never endangers data.
type Tracker struct {
	Record
	// Drain is how long a write may be in flight.
	Drain time.Duration
	// NewSource is the hash of the source, unless that has been published.
	NewSource string

	last       apiserver.Observation
	otherFile  error
	lastErr    error
	asked      bool
	muteSince  time.Time // when a server that had been seen, up or down, ceased to be
	seenDown   bool      // since the publish
	failing    bool      // the last thing counted, between two answers since the publish, is a failure
	quietSince time.Time
	drainUntil time.Time // zero after a restart, so the drain starts over
	crowded    time.Time
	kmsWait    time.Duration // the longest that a load may wait for its plugins
}

// Publish records that shape has become the published file.
func (t *Tracker) Publish(shape config.Shape, at time.Time) {
	origin := Stacked
	if t.Evidence != "" {
		origin = Sole
	}
	t.give(shape, at, origin)
}

// Overwrite records that someone else has replaced the published file.
func (t *Tracker) Overwrite(shape config.Shape, at time.Time) {
	if t.Unpublished != nil && t.Unpublished.Hash == shape.Hash {
		t.Unpublished = nil // the server was quicker to see it
	}
	t.give(shape, at, Foreign)
}

// Adopt starts from a published file about whose past nothing is known.
func (t *Tracker) Adopt(shape config.Shape, at time.Time) {
	t.Running = append(slices.Clip(t.Running), plan.Unknown)
	t.Given, t.Latest = true, nil
	t.give(shape, at, Adopted)
}

func (t *Tracker) give(shape config.Shape, at time.Time, origin Origin) {
	if t.Given || t.Index(shape.Hash) < 0 {
		t.Running = append(slices.Clip(t.Running), shape)
	}
	t.Given, t.PublishedAt = true, at
	t.Evidence, t.Origin = "", origin
	t.failing = false
	t.watchFrom(t.Latest)
}

// watchFrom forgets what has been seen of the server, so that only what it does after
// these counters can confirm the published file.
func (t *Tracker) watchFrom(before *Counters) {
	t.Before = before
	t.seenDown, t.quietSince = false, time.Time{}
}

// Withdraw records that shape was not published after all. It drains anyway: a
// power cut can undo a rename that the server had already acted on.
func (t *Tracker) Withdraw(shape config.Shape) { t.retire([]config.Shape{shape}) }

// Observe takes in the server's answer, or the failure to get one. It must have
// been asked for after the last publish. lookup finds archived configs by hash.
func (t *Tracker) Observe(o apiserver.Observation, err error, now time.Time, lookup func(hash string) (config.Shape, bool)) {
	previous := t.last
	if t.Answered() || t.Down() {
		t.muteSince = now
	}
	t.asked, t.lastErr = true, err
	if err != nil {
		t.quietSince = time.Time{}
		if errors.Is(err, apiserver.ErrDown) {
			// kube-apiserver listens before it reads its config.
			t.seenDown, t.Unpublished = true, nil
			if !t.Given {
				t.keepFrom(len(t.Running))
			}
		}
		return
	}
	t.last = o
	if previous.IDHash != "" && o.IDHash != "" && previous.IDHash != o.IDHash {
		t.crowded = now
	}
	var shape config.Shape
	var found bool
	if o.Hash != "" {
		shape, found = lookup(o.Hash)
	}
	t.notePublished(o, found)
	switch {
	case t.isCrowded(now):
		t.runs(plan.Unknown)
	case !o.Encrypts:
		t.runs(plan.Unencrypted)
		t.identify(now)
	case t.readsOtherFile():
		t.disown()
	case o.Hash != "":
		if !found {
			shape = plan.Unknown
		}
		t.runs(shape)
		if found {
			t.identify(now)
		}
		if found && t.Given && len(t.Running) == 1 {
			t.confirm(status.ByHash)
		}
	case !t.Given:
		t.runs(plan.Unknown)
	case t.Evidence == "":
		t.infer(o, now)
	}
	t.Latest = countersOf(o)
}

func (t *Tracker) isCrowded(now time.Time) bool {
	return !t.crowded.IsZero() && now.Sub(t.crowded) < crowdMemory
}

// runs records that the server is running shape.
func (t *Tracker) runs(shape config.Shape) {
	switch i := t.Index(shape.Hash); {
	case i >= 0:
		t.keepFrom(i)
	case !t.Given:
		old := t.Running
		t.Running = []config.Shape{shape}
		t.retire(old)
	default:
		t.Running, t.Evidence = append([]config.Shape{shape}, t.Running...), ""
		if t.Origin == "" || t.Origin == Sole {
			t.Origin, t.Before = Foreign, countersOf(t.last)
		}
		t.seenDown = false
	}
}

// identify removes the placeholder for unseen configs, now that the server has said
// which one it runs. It waits a poll first: a reload of an unseen one may be under way.
func (t *Tracker) identify(now time.Time) {
	if i := t.Index(plan.Unknown.Hash); i > 0 && now.Sub(t.PublishedAt) >= t.pollLimit() {
		t.Running = slices.Delete(slices.Clone(t.Running), i, i+1)
		t.retire([]config.Shape{plan.Unknown})
	}
}

func (t *Tracker) confirm(by status.Evidence) {
	t.keepFrom(len(t.Running) - 1)
	t.Evidence, t.Origin = by, ""
	t.Before, t.failing = nil, false
}

// keepFrom records that the server has left the configs before the i-th behind.
func (t *Tracker) keepFrom(i int) {
	old := t.Running[:i]
	t.Running = t.Running[i:]
	t.retire(old)
}

// retire starts the drain of configs, except those whose write keys live on.
func (t *Tracker) retire(shapes []config.Shape) {
	for _, shape := range shapes {
		if len(t.Running) > 0 && plan.SameWriteKeys(shape, t.Running[0]) {
			continue
		}
		if !slices.ContainsFunc(t.Draining, func(s config.Shape) bool { return s.Hash == shape.Hash }) {
			t.Draining = append(slices.Clip(t.Draining), shape)
		}
		t.drainUntil = time.Time{}
	}
}

// Tick ends the drain if it is over, and otherwise returns how long it has to go.
func (t *Tracker) Tick(now time.Time) time.Duration {
	if len(t.Draining) == 0 {
		return 0
	}
	if t.drainUntil.IsZero() {
		t.drainUntil = now.Add(t.Drain)
	}
	left := t.drainUntil.Sub(now)
	if left <= 0 {
		t.Draining, t.drainUntil = nil, time.Time{}
	}
	return max(left, 0)
}
