package ledger

import (
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Seen returns what a member has to remember in order to notice a restore.
func (l *Ledger) Seen() Serials {
	seen := Serials{}
	for name, m := range l.Members {
		seen[name] = m.Serial
	}
	return seen
}

// Behind reports whether the ledger is older than one from which seen was taken.
func (l *Ledger) Behind(seen Serials) bool {
	serials := l.Serials()
	for name, serial := range seen {
		if serials[name] < serial {
			return true
		}
	}
	return false
}

// Awaiting returns the members whose records may be out of date, because the
// ledger has gone backwards: now, by what seen remembers, or before.
func (l *Ledger) Awaiting(seen Serials) []string {
	if !l.Behind(seen) {
		return l.Awaited
	}
	awaited := append(l.Names(), l.Awaited...)
	for name, serial := range seen {
		if l.Removed[name] <= serial {
			awaited = append(awaited, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(awaited)))
}

// Register sets a member's record.
func (l *Ledger) Register(name string, m Member, seen Serials) {
	l.Awaited = l.Awaiting(seen)
	old, known := l.Members[name]
	m.Serial = max(l.Serials()[name], seen[name])
	if !known || !old.Equal(m.Server) || slices.Contains(l.Awaited, name) {
		m.Serial++
	}
	l.Members[name] = m
	l.forget(name)
	delete(l.Removed, name)
}

func (l *Ledger) forget(name string) {
	l.Awaited = slices.DeleteFunc(l.Awaited, func(awaited string) bool { return awaited == name })
}

// Remove takes out a member, or dismisses the Lease of an API server that never
// had one. Unless forced, it refuses while that server shows signs of life.
func (l *Ledger) Remove(name string, leases []Lease, seen Serials, force bool, now time.Time) error {
	m, isMember := l.Members[name]
	i := slices.IndexFunc(leases, func(lease Lease) bool {
		return (isMember && lease.Name == m.Lease) || (!isMember && (lease.Name == name || lease.Host == name))
	})
	if !isMember && i < 0 && !slices.Contains(l.Awaited, name) {
		return fault.Errorf("no member or API server is named %q", name).WithHint(`"keyturn member list" shows them`)
	}
	if i >= 0 {
		if leases[i].renewing(now) && !force {
			return fault.Errorf("the API server of %q is still renewing its Lease, and may write under keys that the others would then drop", name).
				WithHint("stop it and wait 70 seconds; use --force only if you know that it will not run again")
		}
		dismissed := map[string]int64{}
		for j, lease := range leases {
			if j == i || l.isDismissed(lease) {
				dismissed[lease.Name] = lease.Revision
				dismissed[lease.Name+lastRenewal] = lease.Renewed.UnixMicro()
			}
		}
		l.Dismissed = dismissed
	}
	if serial := max(m.Serial, seen[name]); serial > 0 {
		if l.Removed == nil {
			l.Removed = Serials{}
		}
		l.Removed[name] = serial + 1
	}
	delete(l.Members, name)
	l.forget(name)
	return nil
}

// Dismissed has a Lease's renewal time under its name with lastRenewal added. An earlier
// release keeps such an entry when it rewrites the ledger, and would drop a new field.
const lastRenewal = "/renewed"

// isDismissed reports whether a Lease has not been renewed since its server was
// removed. A new revision alone may be a rewrite's.
func (l *Ledger) isDismissed(lease Lease) bool {
	return l.Dismissed[lease.Name] == lease.Revision ||
		(!lease.Renewed.IsZero() && l.Dismissed[lease.Name+lastRenewal] == lease.Renewed.UnixMicro())
}

// Strangers names the API servers, other than the one with ownLease, whose
// configs no member vouches for.
func (l *Ledger) Strangers(leases []Lease, ownLease string, now time.Time) []string {
	vouched := []string{ownLease}
	for _, m := range l.Members {
		if len(m.Running) > 0 {
			vouched = append(vouched, m.Lease)
		}
	}
	var names []string
	for _, lease := range leases {
		if !slices.Contains(vouched, lease.Name) && !l.isDismissed(lease) && !lease.expired(now) {
			names = append(names, lease.label())
		}
	}
	return names
}
