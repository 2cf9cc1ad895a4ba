package simulation

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// simulate runs one schedule. trace may be nil.
func simulate(seed uint64, s sabotage, trace *strings.Builder) *world {
	w := &world{sabotage: s, rand: rand.New(rand.NewPCG(seed, 0)), now: epoch, trace: trace, reached: map[string]bool{}}
	defer func() {
		w.trace = nil
		for _, m := range w.machines {
			m.crash()
		}
	}()
	w.seals = seed%4 == 0
	w.setUp()
	var chosen []func(*machine)
	for range w.rand.IntN(5) {
		chosen = append(chosen, pick(w, faults))
	}
	if w.seals && w.chance(30) {
		chosen = append(chosen, (*machine).damageRecord)
	}
	for n := 10 + w.rand.IntN(20+20*len(w.machines)); n > 0 && w.err == nil; n-- {
		w.event(chosen)
		w.check()
	}
	w.converge()
	w.checkAllIsSealed()
	return w
}

// setUp makes a cluster that is new, or runs unencrypted, or is encrypted already.
func (w *world) setUp() {
	w.etcd.ledger, w.autoRewrite, w.operator.pool = ledger.New(), w.chance(60), statics
	switch n := w.rand.IntN(10); {
	case n < 2:
		w.operator.pool = slices.Concat(statics[:2], plugins)
	case n < 4:
		w.operator.pool = slices.Concat(statics[:2], plugins[:1], impostors)
	}
	w.edit()
	mode := w.rand.IntN(4)
	if mode > 1 && strings.Contains(string(w.operator.latest().Bytes()), "local") {
		mode = 1 // the sites cannot read each other
	}
	for range pick(w, []int{1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5}) {
		m := w.addMachine()
		if m.server.legacy = mode == 1; mode > 1 {
			m.disk.replace(m.source)
		}
		w.advance(w.upTo(3 * time.Second))
		m.server.start()
	}
	if runs := w.machines[0].server.runs; runs != nil {
		for r, key := range runs.writes {
			if w.chance(70) {
				w.etcd.objects[r][0] = key
			}
		}
	}
	if w.chance(50) {
		w.etcd.backup = new(w.etcd.contents)
	}
}

// event is one thing happening.
func (w *world) event(faults []func(*machine)) {
	m := pick(w, w.machines)
	switch n := w.rand.IntN(100); {
	case n < 39:
		m.run(false)
	case n < 42:
		m.ambush(faults)
	case n < 58:
		w.advance(w.upTo(pick(w, []time.Duration{2 * time.Second, time.Minute, 2 * time.Minute})))
	case n < 62:
		// Enough goes right for a step to end, around any daemon that is held up.
		for _, m := range w.machines {
			if m.daemon != nil && !m.daemon.busy() {
				m.run(false)
			}
		}
		w.advance(drain)
	case n < 67:
		w.edit()
		everywhere := w.chance(50)
		for _, other := range w.machines {
			if everywhere || other == m {
				other.deliver(w.operator.latest())
			}
		}
	case n < 72:
		m.deliver(w.operator.latest())
	case n < 74:
		m.server.write()
	case n < 75:
		w.etcd.objects[w.rand.IntN(len(resources))] = [2]keys{}
		w.applyLateSwap()
	case n < 88:
		m.attend()
	case len(faults) > 0:
		pick(w, faults)(m)
	}
	if w.etcd.late != nil && w.chance(30) {
		w.applyLateSwap()
	}
}
