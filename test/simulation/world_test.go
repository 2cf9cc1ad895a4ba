package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// drain is how long a write may really be in flight.
const drain = time.Minute

var (
	epoch     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errUnsafe = errors.New("unsafe")
	errStuck  = errors.New("stuck")
	errFault  = errors.New("simulated fault")
)

// sabotage takes one of the protocol's supports away.
type sabotage struct {
	blindSwap, noDrain, eagerServer, noSealBeforePromotion bool
	// Each of these blinds the check of a premise.
	noLeaseCheck, noManifest, forgetsPeers, trustsOldState bool
}

// world is one schedule's cluster.
type world struct {
	sabotage
	rand *rand.Rand
	now  time.Time
	err  error
	// trace is nil except in the replay of a failure.
	trace   *strings.Builder
	reached map[string]bool

	operator       operator
	machines, gone []*machine
	etcd           etcd
	inFlight       []write
	autoRewrite    bool
	sealing
	// calm is set once faults have stopped, and excused by one that is outside the invariant.
	calm, excused bool
}

// machine is a control-plane host.
type machine struct {
	*world
	name   string
	site   int
	source *config.File
	disk   disk
	server server
	daemon *daemon // nil while it is not running
	kmsOut bool
	// released means that its daemon is of the last release, which seals nothing.
	released bool
	mistakes
	// goneAt is when the machine was destroyed.
	goneAt time.Time
}

// write is an object on its way to etcd.
type write struct {
	from             *server
	resource, object int
	key              keys
	lands            time.Time
}

func (w *world) chance(percent int) bool { return w.rand.IntN(100) < percent }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

func pick[T any](w *world, from []T) T { return from[w.rand.IntN(len(from))] }

// saw notes that the schedule has reached something worth reaching.
func (w *world) saw(what string) { w.reached[what] = true }

func (w *world) logf(format string, args ...any) {
	if w.trace != nil && w.err == nil {
		fmt.Fprintf(w.trace, "%8.1fs  %s\n", w.now.Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (m *machine) logf(format string, args ...any) {
	if m.trace != nil {
		m.world.logf(m.name+" "+format, args...)
	}
}

func (w *world) fail(kind error, format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (w *world) addMachine() *machine {
	n := len(w.machines) + len(w.gone)
	m := &machine{world: w, name: fmt.Sprint("m", n), site: n % 2, source: w.operator.latest()}
	m.released = w.seals && n > 0 && w.chance(30)
	m.disk = disk{machine: m, id: m.name}
	m.server = server{machine: m, reportsHash: w.chance(60)}
	w.machines = append(w.machines, m)
	m.logf("is set up with the source %v; hash metric: %t", brief{m.source}, m.server.reportsHash)
	return m
}

// land stores the writes in flight that are due.
func (w *world) land(due func(write) bool) {
	w.inFlight = slices.DeleteFunc(w.inFlight, func(write write) bool {
		if !due(write) {
			return false
		}
		w.etcd.objects[write.resource][write.object] = write.key
		w.logf("a write of %s lands under %v", resources[write.resource], write.key)
		return true
	})
}

// advance moves the clock, through all that falls due on the way.
func (w *world) advance(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		next := end
		for _, write := range w.inFlight {
			if write.lands.Before(next) {
				next = write.lands
			}
		}
		for _, m := range w.machines {
			if m.server.runs != nil && m.server.due.Before(next) {
				next = m.server.due
			}
		}
		w.now = next
		w.land(func(write write) bool { return !write.lands.After(w.now) })
		for _, m := range w.machines {
			if m.server.runs != nil && !m.server.due.After(w.now) {
				m.server.tick()
				w.check()
			}
		}
	}
}
