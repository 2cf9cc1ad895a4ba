package ledger

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func running(name, hash string) Member {
	return Member{Lease: "lease-" + name, Server: plan.Server{Running: []config.Shape{{Hash: hash}}}}
}

func with(names ...string) *Ledger {
	l := New()
	for _, name := range names {
		l.Register(name, running(name, "first"), nil)
	}
	return l
}

func leaseOf(host string, age time.Duration) Lease {
	return Lease{Name: "lease-" + host, Host: host, Revision: 10, Renewed: now.Add(-age), Expires: now.Add(time.Hour - age)}
}

func TestSerialsCountOnlyChangesOfConfig(t *testing.T) {
	l := with("a")
	m := running("a", "first")
	m.Trouble, m.LastSeen = "words", now
	if l.Register("a", m, l.Seen()); l.Members["a"].Serial != 1 {
		t.Errorf("a heartbeat made the serial %d", l.Members["a"].Serial)
	}
	m.Draining = m.Running
	if l.Register("a", m, l.Seen()); l.Members["a"].Serial != 2 || len(l.Awaited) > 0 {
		t.Errorf("a change made the serial %d, awaiting %v", l.Members["a"].Serial, l.Awaited)
	}
}

func TestARestoreAwaitsEveryMember(t *testing.T) {
	l := with("a", "b")
	backup := l.Clone()
	l.Register("b", running("b", "second"), l.Seen())
	l.Register("c", running("c", "second"), l.Seen())
	for name, restored := range map[string]*Ledger{"from a backup": backup, "to nothing": New()} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]Serials{"a": l.Seen(), "b": l.Seen(), "c": l.Seen()}
			register := func(name string) {
				restored.Register(name, l.Members[name], seen[name])
				seen[name] = restored.Seen()
			}
			if register("a"); !slices.Equal(restored.Awaited, []string{"b", "c"}) {
				t.Errorf("awaiting %v, want b and c", restored.Awaited)
			}
			if register("b"); !slices.Contains(restored.Awaited, "c") {
				t.Errorf("awaiting %v, want c too", restored.Awaited)
			}
			for _, name := range []string{"c", "a", "b"} {
				register(name)
			}
			if len(restored.Awaited) > 0 || restored.Behind(l.Seen()) {
				t.Errorf("all have registered, yet it awaits %v with serials %v", restored.Awaited, restored.Serials())
			}
		})
	}
}

func TestARemovalIsNotARestore(t *testing.T) {
	l := with("a", "b")
	seen := l.Seen()
	if err := l.Remove("b", nil, seen, false, now); err != nil {
		t.Fatal(err)
	}
	if l.Behind(seen) || !slices.Equal(l.Names(), []string{"a"}) {
		t.Errorf("members %v, serials %v", l.Names(), l.Serials())
	}
	if l.Register("b", running("b", "first"), nil); l.Members["b"].Serial <= seen["b"] || len(l.Removed) > 0 {
		t.Errorf("a new member of that name has serial %d; removed: %v", l.Members["b"].Serial, l.Removed)
	}
}

func TestRemove(t *testing.T) {
	for _, c := range []struct {
		about, name string
		lease       Lease
		force       bool
		refusal     string
	}{
		{"a live member", "b", leaseOf("b", 65*time.Second), false, "still renewing"},
		{"a live member, by force", "b", leaseOf("b", 0), true, ""},
		{"a dead member", "b", leaseOf("b", 71*time.Second), false, ""},
		{"a Lease that cannot be read", "b", Lease{Name: "lease-b", Revision: 10}, false, "still renewing"},
		{"a live stranger", "x", leaseOf("x", 0), false, "still renewing"},
		{"a dead stranger", "x", leaseOf("x", 71*time.Second), false, ""},
		{"a dead stranger, by its Lease", "lease-x", leaseOf("x", 71*time.Second), false, ""},
		{"one that is only awaited", "c", leaseOf("a", 0), false, ""},
		{"nobody", "y", leaseOf("x", 71*time.Second), true, `no member or API server is named "y"`},
	} {
		t.Run(c.about, func(t *testing.T) {
			l, leases := with("a", "b"), []Lease{c.lease}
			l.Awaited = []string{"b", "c"}
			err := l.Remove(c.name, leases, l.Seen(), c.force, now)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) || len(l.Members) != 2 || len(l.Dismissed) > 0 {
					t.Errorf("got %v and %+v, want no change and %q", err, l, c.refusal)
				}
				return
			}
			left := slices.Concat(l.Names(), l.Awaited, l.Strangers(leases, "lease-a", now))
			if err != nil || slices.Contains(left, strings.TrimPrefix(c.name, "lease-")) {
				t.Errorf("got %v, leaving %v", err, left)
			}
		})
	}
}

func TestARewriteIsNoRenewal(t *testing.T) {
	now := time.Now()
	lease := Lease{Name: "lease-gone", Host: "gone", Revision: 10, Renewed: now.Add(-10 * time.Minute), Expires: now.Add(time.Hour)}
	l := New()
	if err := l.Remove("gone", []Lease{lease}, nil, false, now); err != nil {
		t.Fatal(err)
	}
	lease.Revision++
	if got := l.Strangers([]Lease{lease}, "", now); len(got) > 0 {
		t.Errorf("after a rewrite: %q", got)
	}
	lease.Renewed = lease.Renewed.Add(time.Microsecond)
	if got := l.Strangers([]Lease{lease}, "", now); len(got) != 1 {
		t.Errorf("after a renewal: %q", got)
	}
}

func TestStrangers(t *testing.T) {
	l := with("member")
	l.Register("blank", Member{Lease: "lease-blank"}, nil)
	l.Dismissed = map[string]int64{"lease-dismissed": 10, "lease-renewed": 9}
	leases := []Lease{leaseOf("expired", 2*time.Hour), {Name: "lease-sealed", Revision: 3}}
	for _, host := range []string{"self", "member", "blank", "dismissed", "renewed", "stopped"} {
		leases = append(leases, leaseOf(host, 59*time.Minute))
	}
	if got, want := l.Strangers(leases, "lease-self", now), []string{"lease-sealed", "blank", "renewed", "stopped"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
