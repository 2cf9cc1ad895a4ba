package assess

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// recoverable says whether a backup of etcd could be read if every machine were lost.
func (s Snapshot) recoverable(f *checks.Facts) status.Finding {
	switch {
	case len(s.Damaged) > 0 && len(s.Recovery.Recipients) == 0:
		return status.False.Finds("ArchiveDamaged", "%s", s.archiveDamage()).WithHint(mendArchive)
	case !s.HasEtcd:
		return status.Unknown.Finds("NoEtcd", "with no etcd flags, no key is sealed")
	case s.Sealed == nil || s.Published == nil || s.Sealed.Published != s.Published.Hash() || s.Sealed.Restores != s.Restores:
		return status.Unknown.Finds("NotChecked", "the keys of the published file have not been gone through yet")
	}
	var finding status.Finding
	switch static := recovery.KeysOf(s.Published); {
	case len(s.Recovery.Recipients) > 0:
		finding = s.allSealed(f)
	case len(static) == 0:
		finding = status.True.Finds("NoStaticKey", "the published file has no static key")
	case s.Recovery.None:
		finding = status.True.Finds("KeptByOperator", "with --recovery-key=none, the keys are yours to back up")
	default:
		made := slices.DeleteFunc(static, func(key recovery.Key) bool { return !slices.Contains(s.Sealed.Made, key.Key) })
		if len(made) > 0 {
			return status.False.Finds("NoRecoveryKey", "keyturn made %s, and there is no recovery key: if the machines are lost, no backup since then can be read", text.Safe(made[0].Key.String())).
				WithHint(recovery.GiveOne)
		}
		finding = status.True.Finds("KeptByOperator", "keyturn made none of the keys, so your backup of the source has them")
	}
	if finding.Verdict == status.True && len(s.Published.KMSEntries()) > 0 {
		finding.Message += "; a KMS's keys are the KMS's to keep"
	}
	return finding
}

func (s Snapshot) allSealed(f *checks.Facts) status.Finding {
	const reason = string(status.KeyUnsealed)
	switch {
	case len(s.Sealed.Unsealed) > 0 && s.cutOff():
		return status.Unknown.Finds(string(status.EtcdUnavailable), "the sealed keys cannot be read")
	case len(s.Sealed.Unsealed) > 0:
		return status.False.Finds(reason, "%s not sealed to the recovery key, so a backup may be unreadable: %w", text.Count(len(s.Sealed.Unsealed), "key"), s.Sealed.Err)
	case f.Found["Verified"].Verdict != status.True:
		return status.Unknown.Finds("NotVerified", "the sealed keys may not be in this API server's etcd")
	}
	for _, peer := range s.Survey.Peers {
		for _, shape := range peer.Running {
			for _, keys := range shape.Rules {
				if keys[0].Provider.IsStatic() && !slices.Contains(s.Sealed.Sealed, keys[0]) {
					return status.False.Finds(reason, "%s may be writing with %s, which this machine does not have and cannot seal", peer.Name, text.Safe(keys[0].String())).
						WithHint("deliver the same source to every machine")
				}
			}
		}
	}
	if f.Scan != nil && needsOtherKeys(f.Scan) {
		return status.Unknown.Finds(string(status.KeyMissing), "some objects are under a key that this machine does not have")
	}
	if f.Doubt != nil {
		return *f.Doubt // only a scan shows that no object needs a key which was never here
	}
	return status.True.Finds("Sealed", "every static key is sealed in etcd to %s", strings.Join(s.Recovery.Fingerprints(), " and "))
}

// needsOtherKeys reports whether some objects are read neither by the published file nor by
// an archived one. Those whose key a KMS has lost are left out, as no record would help them.
func needsOtherKeys(result *scan.Result) bool {
	var unread int64
	for _, u := range result.Usage {
		if !u.Key.Provider.IsKMS() || len(result.Lost) == 0 {
			unread += u.Unreadable
		}
	}
	for _, rescue := range result.Rescues {
		unread -= rescue.Objects
	}
	return unread > 0
}

const mendArchive = "copy each from a backup or from another member; if there is no copy, move it out of the state directory"

func (s Snapshot) archiveDamage() string {
	return "archived configs are damaged, and older backups may need their keys: " + plan.Abridge(s.Damaged)
}

// archiveWarnings are about retired keys, which only backups still need.
func (s Snapshot) archiveWarnings() (warnings []string) {
	if len(s.Damaged) > 0 && len(s.Recovery.Recipients) > 0 { // or else Recoverable says so
		warnings = append(warnings, s.archiveDamage()+"; "+mendArchive)
	}
	if s.Sealed == nil || s.Ledger == nil || s.Published == nil {
		return warnings
	}
	scarce := s.Sealed.Holdings.Scarce(s.Ledger.Names(), s.Published.Shape())
	for _, holders := range slices.Sorted(maps.Keys(scarce)) {
		warnings = append(warnings, fmt.Sprintf("the retired keys %s, which older backups need, are only on %s; give --recovery-key there, or back up its state directory",
			plan.Abridge(scarce[holders]), text.Safe(holders)))
	}
	return warnings
}
