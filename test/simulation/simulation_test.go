package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	schedules = flag.Uint64("schedules", defaultSchedules, "how many schedules to run")
	first     = flag.Uint64("first", 1, "the seed of the first schedule")
	only      = flag.Uint64("seed", 0, "run only this schedule, and print its trace")
)

// coverage lists what schedules have to reach, by how many in ten thousand.
// Without it, a cluster that never took a step would pass.
var coverage = map[uint64][]string{
	3000: {"stage", "promote", "rewrite", "retire", "conflict", "confirmed by hash", "confirmed by reload", "confirmed by restart"},
	800:  {"first start", "enabling", "join", "revert", "ambiguous swap", "peers overtake a step", "UnknownAPIServer"},
	300:  {"promote among three or more, under faults", "retire among three or more, under faults", "confirmed by quiet", "approves plaintext"},
	40: {
		"crash in a publish", "disk failure", "lost state", "removes a member", "removes its own old record", "tampering", "marked copy",
		"failed reload", "overtaken reload", "endpoint move", "new name", "PeerKeyMismatch", "LedgerRestored",
		"a snapshot under a promoted key", "a key that is sealed late", "a sealed record is damaged", "KeyUnsealed",
		"another etcd", "another file", "lost flags", "old state directory",
	},
	2: {"foreign edit", "unnoticed restore", "restore of objects under an old key", "unreadable data under a false premise"},
}

// explore runs schedules on every core until visit returns false.
func explore(count uint64, s sabotage, visit func(seed uint64, w *world) bool) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var (
		next atomic.Uint64
		mu   sync.Mutex
		wg   sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for n := next.Add(1); n <= count; n = next.Add(1) {
				seed := *first + n - 1
				w := simulate(seed, s, nil)
				mu.Lock()
				if !visit(seed, w) {
					next.Store(count)
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
}

func replay(seed uint64, s sabotage) (trace string, err error) {
	var b strings.Builder
	err = simulate(seed, s, &b).err
	return b.String(), err
}

func TestSchedules(t *testing.T) {
	if *only != 0 {
		trace, err := replay(*only, sabotage{})
		if fmt.Print(trace); err != nil {
			t.Fatal(err)
		}
		return
	}
	reached, failures := map[string]uint64{}, 0
	explore(*schedules, sabotage{}, func(seed uint64, w *world) bool {
		for what := range w.reached {
			reached[what]++
		}
		if w.err != nil {
			if failures++; failures == 1 {
				trace, _ := replay(seed, sabotage{})
				t.Logf("the trace of seed %d:\n%s", seed, trace)
			}
			t.Errorf("seed %d: %v", seed, w.err)
		}
		return failures < 12
	})
	if t.Failed() {
		return
	}
	for _, what := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%6d schedules reached: %s", reached[what], what)
	}
	if *schedules < 10_000 {
		return // too few for the rare cases
	}
	for share, list := range coverage {
		for _, what := range list {
			if want := *schedules * share / 10_000; reached[what] < want {
				t.Errorf("%d schedules reached %q, and at least %d should", reached[what], what, want)
			}
		}
	}
}

func TestASeedDecidesEverything(t *testing.T) {
	for seed := range uint64(20) {
		a, _ := replay(seed, sabotage{})
		if b, _ := replay(seed, sabotage{}); a != b || a == "" {
			t.Fatalf("seed %d ran as\n%s\nand then as\n%s", seed, a, b)
		}
	}
}

// The simulation is worth only as much as it can find.
func TestSabotageIsFound(t *testing.T) {
	for name, s := range map[string]sabotage{
		"a swap that ignores the revision":            {blindSwap: true},
		"no drain":                                    {noDrain: true},
		"a server that claims every published file":   {eagerServer: true},
		"a promotion that does not wait for the seal": {noSealBeforePromotion: true},
		"no check of the Lease":                       {noLeaseCheck: true},
		"no check of the manifest":                    {noManifest: true},
		"no memory of peers":                          {forgetsPeers: true},
		"no check of the state directory":             {trustsOldState: true},
	} {
		t.Run(name, func(t *testing.T) {
			found := false
			explore(10_000, s, func(seed uint64, w *world) bool {
				if errors.Is(w.err, errUnsafe) && simulate(seed, sabotage{}, nil).err == nil {
					found = true
					t.Logf("seed %d: %v", seed, w.err)
				}
				return !found
			})
			if !found {
				t.Error("no schedule broke the invariant")
			}
		})
	}
}
