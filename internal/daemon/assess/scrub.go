package assess

import (
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Scrub is where the old values in etcd's file stand.
type Scrub struct {
	// Owed means that a new snapshot may have old values in plaintext, or under a revoked key.
	Owed bool
	// Waiting is what the daemon's own scrub waits for, and Obstacle why it will do none.
	Waiting  string
	Obstacle error
}

// Exposure reports whether the last audit found objects in plaintext or under a revoked
// key, and whether that audit can be relied on.
func (s Snapshot) Exposure() (exposed, known bool) {
	facts := s.facts()
	return facts.Exposed(), facts.Doubt == nil
}

func (s *Scrub) finding() status.Finding {
	switch {
	case s == nil:
		return status.Unknown.Finds("NotChecked", "etcd's record of scrubs has not been read")
	case !s.Owed:
		return status.Finding{Verdict: status.True}
	case s.Obstacle != nil:
		return checks.OldValues.WithHint(`keyturn does not scrub by itself, as %s; run "keyturn scrub", and then with --apply`, fault.Message(s.Obstacle))
	case s.Waiting != "":
		return checks.OldValues.WithHint(`keyturn scrubs by itself, and is waiting for %s; to do it now, run "keyturn scrub --apply"`, s.Waiting)
	}
	return checks.OldValues
}
