package assess

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// addUpkeep adds the findings on whether the next change will go through unattended.
func (s Snapshot) addUpkeep(found map[string]status.Finding, headline *status.Cause) {
	found["StateDirectory"] = status.True.Finds("Maintained", "the state directory can be written")
	if s.SaveErr != nil {
		found["StateDirectory"] = status.False.Finds("StateUnwritable", "cannot write the state: %s", fault.Message(s.SaveErr)).WithHint("make room on its disk, or mend its permissions")
	}
	if faults := s.shareFaults(); len(faults) > 0 {
		found["Sharing"] = status.False.Finds("SharingBroken", "%w", faults[0])
	}
	if len(s.Hazards) > 0 {
		found["ConfigHazards"] = status.False.Finds("ConfigHazard", "%s", strings.Join(s.Hazards, "; "))
	}
	if len(s.OpenToAll) > 0 {
		found["FileModes"] = status.False.Finds("KeysReadableByAll", "every user of this machine can read the keys in %s", plan.Abridge(s.OpenToAll)).
			WithHint(`run "chmod o-r" on each, and have your tooling deliver the source with mode 0600; if the machine has other users, then run "keyturn rotate --revoke"`)
	}
	found["Unblocked"] = s.unblocked(headline)
	if s.HasEtcd {
		found["PeersHealthy"] = s.peersHealthy()
	}
}

func (s Snapshot) unblocked(headline *status.Cause) status.Finding {
	r := s.Rotation
	switch {
	case headline.Phase == status.Refused, headline.Phase == status.Waiting && !headline.Reason.IsLeftovers():
		return status.False.Because(headline)
	case r != nil && !r.Delivered:
		return status.False.Finds("RotationUndelivered", "the rotation that %s started is waiting for its source to be delivered here", r.Member).
			WithHint(`deliver that source; if it is lost, run "keyturn rotate --abandon"`)
	case r != nil && s.At.Sub(r.Started) > rotation.MaxUnderWay:
		return status.False.Finds("RotationStuck", "the rotation that %s started at %s is not complete", r.Member, r.Started.UTC().Format(time.RFC3339)).
			WithHint(`see "keyturn status" on each member; to give it up, run "keyturn rotate --abandon"`)
	}
	return status.True.Finds("NothingWaits", "nothing is waiting for a person")
}

func (s Snapshot) peers() []string {
	return slices.DeleteFunc(s.Ledger.Names(), func(name string) bool { return name == s.Member })
}

func (s Snapshot) peersHealthy() status.Finding {
	if s.Ledger == nil || s.cutOff() {
		return status.Unknown.Finds(string(status.EtcdUnavailable), "the other members' records cannot be read")
	}
	return checks.Members(s.Ledger, s.Healths, s.peers(), s.At, func(status.Condition) bool { return true })
}

// Health is what the other members are told. It has no hook's output, and nothing that is about them.
func Health(s Snapshot) ledger.Health {
	health := ledger.Health{Run: s.Own.Run}
	for _, c := range ForCluster(s).Conditions {
		if c.Status != status.True && c.Type != status.PeersHealthy {
			health.Conditions = append(health.Conditions, c)
		}
	}
	if err := s.ownUnfitness(); err != nil {
		health.Unfit = err.Error()
	}
	return health
}

// ownUnfitness says why this member could not finish a rotation, or returns nil.
func (s Snapshot) ownUnfitness() error {
	for _, name := range []string{"ClientCertificate", "RBAC"} {
		// A certificate that has days left will see a rotation through.
		if f := s.Upkeep[name]; f.Verdict == status.False && (name == "RBAC" || s.CertificateEnds.Before(s.At.Add(rotation.MaxUnderWay))) {
			return fault.Errorf("%s", f.Message).WithHint("%s", f.Hint)
		}
	}
	if s.SaveErr != nil {
		return fmt.Errorf("cannot write the state: %w", s.SaveErr)
	}
	return nil
}

// Unfit says which member could not finish a rotation, or returns nil.
func (s Snapshot) Unfit() error {
	if err := s.ownUnfitness(); err != nil || s.Ledger == nil {
		return err
	}
	for _, name := range s.peers() {
		member := s.Ledger.Members[name]
		if member.Silent(s.At) {
			return fault.Errorf("on %s, %s", name, member.TroubleAt(s.At)).WithHint(`start keyturn there; if the machine is gone for good, run "keyturn member remove" with its name`)
		}
		if health := s.Healths[name]; health.Run == member.Run && health.Unfit != "" {
			return fmt.Errorf("on %s, %s", name, health.Unfit)
		}
	}
	return nil
}
