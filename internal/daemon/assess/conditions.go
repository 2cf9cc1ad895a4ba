package assess

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// conditions are in order of gravity.
func (s Snapshot) conditions() []status.Condition {
	verified := s.verified()
	readable, encrypted, rewritten := s.ofAudit(verified)
	conditions := []status.Condition{readable, verified, s.kmsHealthy(), encrypted, rewritten}
	if s.Schedule != nil {
		conditions = append(conditions, s.Schedule.fresh())
	}
	return conditions
}

func condition(t status.ConditionType, truth status.Truth, reason, format string, args ...any) status.Condition {
	return status.Condition{Type: t, Status: truth, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func because(t status.ConditionType, truth status.Truth, cause *status.Cause) status.Condition {
	return status.Condition{Type: t, Status: truth, Reason: string(cause.Reason), Message: cause.Message, Hint: cause.Hint}
}

func (s Snapshot) verified() status.Condition {
	if s.Survey == nil {
		return condition(status.Verified, status.Unknown, "NotChecked", "no pass has looked at the cluster yet")
	}
	in := func(state status.PremiseState) (premises []status.Premise) {
		return slices.DeleteFunc(slices.Clone(s.Survey.Premises), func(p status.Premise) bool { return p.State != state })
	}
	disproved, pending := in(status.Disproved), in(status.Pending)
	switch {
	case len(disproved) > 0:
		return because(status.Verified, status.False, disproved[0].Cause)
	case s.Survey.Unsure != nil:
		return because(status.Verified, status.Unknown, s.Survey.Unsure)
	case len(pending) > 0:
		return because(status.Verified, status.Unknown, pending[0].Cause)
	case !s.HasEtcd:
		return condition(status.Verified, status.Unknown, "NoEtcd", "with no etcd flags, little can be checked")
	case !s.Tracker.Answered():
		return condition(status.Verified, status.Unknown, string(status.APIServerDown), "the API server does not answer")
	case s.Tracker.Index(plan.Unknown.Hash) >= 0:
		return condition(status.Verified, status.Unknown, string(status.NotLive), "the API server has yet to show what it runs")
	}
	return condition(status.Verified, status.True, "PremisesHold", "every premise that can be checked here holds")
}

func (s Snapshot) kmsHealthy() status.Condition {
	if failing := gate.Unhealthy(s.KMS); len(failing) > 0 {
		return because(status.KMSHealthy, status.False, status.Waiting.Because(status.KMSUnhealthy, "%s", strings.Join(failing, "; ")).
			WithHint("mend the plugin, and do not restart the API server meanwhile"))
	}
	if diverged := s.divergedPlugins(); len(diverged) > 0 {
		return because(status.KMSHealthy, status.False, status.Waiting.Because(status.PeerKeyMismatch, "%s", strings.Join(diverged, "; ")).
			WithHint("give the plugins the same key; if that takes no restart of a plugin, then send its keyturn SIGHUP"))
	}
	if len(s.KMS) == 0 {
		return condition(status.KMSHealthy, status.True, "NoKMS", "the published file has no KMS provider")
	}
	return condition(status.KMSHealthy, status.True, "ProbesPass", "each KMS provider encrypts and decrypts")
}

// ofAudit judges the stored objects. A scan that finds nothing wrong counts only
// if it is known to be of this API server's objects, with its file.
func (s Snapshot) ofAudit(verified status.Condition) (readable, encrypted, rewritten status.Condition) {
	a := s.currentAudit()
	judge := func(t status.ConditionType, fault *status.Condition, well string) status.Condition {
		switch {
		case !s.HasEtcd:
			return condition(t, status.Unknown, "NoEtcd", "with no etcd flags, nothing is scanned")
		case fault != nil:
			return *fault
		case a == nil:
			return condition(t, status.Unknown, "NotScanned", "no scan has read etcd with the published file yet")
		case verified.Status != status.True:
			return condition(t, status.Unknown, "NotVerified", "the scan may not be about this API server")
		case s.AuditFailing:
			return condition(t, status.Unknown, "ScanFailed", "the last scan failed, and the one before is from %s", a.At.UTC().Format(time.RFC3339))
		}
		return condition(t, status.True, "Scanned", "%s", well)
	}
	var unreadable, plaintext, stale *status.Condition
	if cause := cmp.Or(lostCause(s.Lost), a.Finding()); cause != nil {
		unreadable = new(because(status.Readable, status.False, cause))
	}
	if a != nil {
		inPlaintext, underOldKeys := s.staleRows(a)
		if len(inPlaintext) > 0 {
			plaintext = new(condition(status.Encrypted, status.False, "PlaintextStored", "stored in plaintext: %s", plan.Losses(inPlaintext)[0].What()))
			plaintext.Hint = `once a key is the write key, "keyturn rewrite" encrypts them`
		}
		if len(underOldKeys) > 0 {
			stale = new(condition(status.Rewritten, status.False, "StaleObjects", "not under the write key: %s", plan.DescribeLosses(underOldKeys)))
			stale.Hint = `run "keyturn rewrite"`
		}
	}
	return judge(status.Readable, unreadable, "the published file reads every stored object"),
		judge(status.Encrypted, plaintext, "no object of a resource that has a key is in plaintext"),
		judge(status.Rewritten, stale, "every stored object is under its write key")
}

// staleRows leaves out a resource that is listed with identity alone, which is
// how it is exempted from a wildcard.
func (s Snapshot) staleRows(a *Audit) (plaintext, stale []plan.Usage) {
	shape := s.Published.Shape()
	for _, u := range a.Usage {
		keys := shape.Keys(u.Resource)
		if u.Resource == "" {
			continue
		}
		if u.Plaintext() > 0 && shape.Encrypts(u.Resource) {
			plaintext = append(plaintext, plan.Usage{Resource: u.Resource, Key: u.Key, Objects: u.Plaintext()})
		}
		i := slices.IndexFunc(s.KeyIDs, func(id status.KeyID) bool { return id.Provider == u.Key.String() })
		if u.Key != keys[0].Named() || (i >= 0 && u.KeyID != s.KeyIDs[i].ID) {
			stale = append(stale, plan.Usage{Resource: u.Resource, Key: u.Key, Objects: u.Objects})
		}
	}
	return plaintext, stale
}
