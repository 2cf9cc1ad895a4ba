//go:build soak

package soak

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// What the rounds count, each only once keyturn has done the right thing.
const (
	besideReleased           = "shown: convergence beside a released daemon"
	tookLocal                = "shown: conflict settled by --take=local"
	tookCluster              = "shown: conflict settled by --take=cluster"
	caughtOtherEtcd          = "shown: another etcd or prefix caught"
	caughtOtherFile          = "shown: a server on another file caught"
	caughtOldState           = "shown: an old state directory caught"
	caughtCopy               = "shown: a copied state directory caught"
	heldForLostKey           = "shown: publishing held for a lost KMS key"
	pausedForQuota           = "shown: rewrite paused short of the quota"
	scheduleComplete         = "shown: scheduled rotation completed"
	heldForCertificate       = "shown: promotion held for an expired certificate"
	noRotationForCertificate = "shown: rotation refused for an expired certificate"
	heldStaleSave            = "shown: a stale save held and not shared"
	heldForWebhook           = "shown: an object held back from a webhook"
	approvedForWebhook       = "shown: a webhook's change made once approved"
	scrubbed                 = "shown: nothing in the clear once Encrypted"
)

// A round starts and ends with the cluster converged.
type round struct {
	name string
	// from, if set, makes the source that it has to start on.
	from func(*campaign) string
	// upgraded means that it has to start with no member on the last release.
	upgraded bool
	trials   []func(*campaign)
	shows    []string
}

type trials = []func(*campaign)

// A convergence takes minutes, so trials that fit together share one.
var rounds = []round{
	{
		name: "released", upgraded: true,
		trials: trials{rollBack, expireCertificate, awaitPromotion},
		shows:  []string{besideReleased, noRotationForCertificate, heldForCertificate, certificateRenewed},
	},
	{
		name:   "etcd",
		trials: trials{copyState, conflict(true), pointElsewhere},
		shows:  []string{caughtCopy, tookLocal, caughtOtherEtcd},
	},
	{
		name: "kms", from: (*campaign).kmsSource,
		trials: trials{loseKMSKey, restoreOldState, readOtherFile},
		shows:  []string{heldForLostKey, caughtOldState, caughtOtherFile},
	},
	{
		name:   "quota",
		trials: trials{saveStale, conflict(false), crowdEtcd},
		shows:  []string{heldStaleSave, tookCluster, pausedForQuota},
	},
	{
		// The last release's rewrite would let the webhook change an object.
		name: "schedule", from: (*campaign).staticSource, upgraded: true,
		trials: trials{installWebhook, awaitScrub, rotateOnSchedule},
		shows:  []string{automaticScrubs, scrubbed, heldForWebhook, approvedForWebhook, scheduleComplete},
	},
}

// chooseRounds returns the named rounds, or else all: the released daemon's, and then the rest in any order.
func chooseRounds(t *testing.T, seed uint64, names string) (chosen []round) {
	if names == "" {
		chosen = slices.Clone(rounds)
		rest := chosen[1:]
		rand.New(rand.NewPCG(seed, seed)).Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		return chosen
	}
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rounds, func(r round) bool { return r.name == name })
		if i < 0 {
			t.Fatalf("KEYTURN_SOAK_ROUNDS: there is no round %q", name)
		}
		chosen = append(chosen, rounds[i])
	}
	return chosen
}

// pace returns the number of faults in the storm of round n, and how long servers may
// then be left to poll. Until each round has been played, a slow machine saves time here.
func (c *campaign) pace(n, cycle int) (faults int, polling time.Duration) {
	const reserve = 8 * time.Minute // for the last storm, and for one convergence that is slow
	due := (fullLength - reserve) * time.Duration(n+1) / time.Duration(cycle)
	switch {
	case n >= cycle:
		return 18, 5 * time.Minute
	case time.Since(c.start) > due:
		return 8, 0
	}
	return 18, time.Minute
}

// play runs round n, and leaves the cluster as the next one needs it.
func (c *campaign) play(cycle []round, n int) {
	r, next := cycle[n%len(cycle)], cycle[(n+1)%len(cycle)]
	c.note("rounds", r.name)
	for _, trial := range r.trials {
		if !c.over() {
			trial(c)
		}
	}
	faults, polling := c.pace(n, len(cycle))
	c.pollUntil = time.Now().Add(pick(c, 0, polling))
	if !c.over() {
		pick(c, c.goodEdit, c.goodEdit, c.rotate)()
	}
	c.storm(faults, append(c.faults(), c.goodEdit, c.badEdit, c.badEdit, c.damageState)...)
	for _, m := range c.members {
		if m.damaged { // which would otherwise come to light in the next round's trials
			m.killDaemon(0)
		}
	}
	fresh := (*campaign).newSource
	if next.from != nil && !c.over() {
		fresh = next.from
		c.edit(fresh(c))
	}
	c.converge(fresh)
	c.pollUntil = time.Time{}
	c.removeWebhook()

	for _, m := range c.members {
		if m.isCurrent() {
			continue
		}
		c.note(besideReleased, m.Name)
		if (next.upgraded || r.name != "released") && !c.over() {
			c.note("upgrades", m.Name)
			m.setBinary("")
			m.killDaemon(0)
			c.converge(fresh)
		}
	}
}

// faults are those that leave the sources and the state directories alone.
func (c *campaign) faults() []func() {
	return []func(){c.killDaemon, c.killDaemon, c.killServer, c.breakKMS, c.breakEtcd, c.fillDisk, c.ageCertificate}
}

// rollBack has one member run the released daemon.
func rollBack(c *campaign) {
	if c.all((*member).isCurrent) {
		m := pick(c, c.members...)
		m.setBinary(c.released)
		m.killDaemon(0)
	}
}

// awaitPromotion has the storm find the members in the middle of a change that it cannot simply undo.
func awaitPromotion(c *campaign) {
	c.await("a promotion", func() bool { return c.all((*member).writesSourceKey) })
}

// conflict edits two sources while one daemon is down, and settles that as the hint says.
func conflict(takeLocal bool) func(*campaign) {
	return func(c *campaign) {
		first, late := c.pair()
		// A change under way keeps the schedule from making a third edit.
		c.edit(c.staticSource())
		accepted := func(m *member) bool {
			unshared := m.says(status.SourceUnshared) || m.says(status.SourceConflict)
			return m.hasGoodSource() && m.status.SourceHash == m.SourceHash() && !unshared && m.publishesSourceKey()
		}
		if !c.await("an edit to be shared", func() bool { return c.all(accepted) }) {
			return
		}
		c.keepConflicts = true
		defer func() { c.keepConflicts = false }()
		late.killDaemon(time.Hour)
		theirs, mine := c.staticSource(), c.staticSource()
		c.sources = append(c.sources, theirs)
		first.deliver(theirs)
		late.deliver(mine)
		won := c.await("the first edit to win", func() bool { return accepted(first) })
		late.daemonDue = time.Now()
		if !won || !c.await("the conflict", func() bool { return late.says(status.SourceConflict) }) {
			return
		}
		fx.Contains(c.t, late.status.Hint, "--take=cluster", "--take=local")
		fx.Equal(c.t, "whether the source in conflict is untouched", late.SourceText() == mine, true)

		take, shown := "--take=cluster", tookCluster
		if takeLocal {
			take, shown = "--take=local", tookLocal
			c.sources = append(c.sources, mine)
		}
		late.Expect(0, "share", take, "--timeout=2m")
		if c.await("the choice to reach all", func() bool { return c.all(accepted) }) {
			c.note(shown, late.Name)
		}
	}
}

// rotateOnSchedule waits for the daemons to make a key, and has them finish that rotation
// through faults, and past the webhook.
func rotateOnSchedule(c *campaign) {
	m := pick(c, c.members...)
	if r := m.status.Rotation; r != nil && c.source() != c.scheduled {
		// One that a storm has overtaken can take ten minutes to lapse.
		m.obey("rotate --abandon", "rotate", "--abandon")
	}
	if !c.await("the schedule", func() bool { return c.source() == c.scheduled }) {
		return
	}
	c.storm(8, c.faults()...)
	c.webhook.awaitHold()
	// Last is about the published write keys, so they have to be the new ones.
	complete := func(m *member) bool {
		return !c.behind(m) && m.status.Schedule != nil && !m.status.Schedule.Last.IsZero()
	}
	if c.await("the scheduled rotation's end", func() bool { return c.all(complete) }) {
		c.note(scheduleComplete, m.PublishedKeys("secrets"))
	}
}
