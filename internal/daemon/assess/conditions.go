package assess

import (
	"maps"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/scan"
)

// facts gives the checks all that the daemon knows.
func (s Snapshot) facts() *checks.Facts {
	f := &checks.Facts{File: s.Published, Scan: s.currentScan(), Lost: s.Lost, KeyIDs: map[string]string{}, Found: maps.Collect(maps.All(s.Upkeep))}
	f.Revoked, f.Unaware = s.Revoked, s.Unaware
	f.Residue = s.Scrub.finding()
	if s.Survey != nil {
		for _, peer := range s.Survey.Peers {
			f.Peers = append(f.Peers, peer.Running...)
		}
	}
	for _, id := range s.KeyIDs {
		f.KeyIDs[id.Provider] = id.ID
	}
	f.Found["Verified"], f.Found["KMSHealthy"] = s.verified(), s.kmsHealthy()
	if s.awaitsFirstWriteKey() {
		f.Found["SecretsEncrypted"] = status.False.Finds("SecretsInPlaintext", "Secrets are written in plaintext until every API server has the source's key").
			WithHint("the source needs no edit; install keyturn on any control-plane machine that lacks it")
	}
	if s.Schedule != nil {
		f.Found["Fresh"] = s.Schedule.fresh()
	}
	// A scan that finds nothing wrong counts only if it is known to be of this API server's objects, with its file.
	switch {
	case !s.HasEtcd:
		f.Doubt = new(status.Unknown.Finds("NoEtcd", "with no etcd flags, nothing is scanned"))
	case f.Scan == nil:
		f.Doubt = new(status.Unknown.Finds("NotScanned", "no scan has read etcd with the published file yet"))
	case f.Found["Verified"].Verdict != status.True:
		f.Doubt = new(status.Unknown.Finds("NotVerified", "the scan may not be about this API server"))
	case s.AuditFailing:
		f.Doubt = new(status.Unknown.Finds("ScanFailed", "the last scan failed, and the one before is from %s", s.Audit.At.UTC().Format(time.RFC3339)))
	}
	f.Found["Recoverable"] = s.recoverable(f)
	return f
}

// awaitsFirstWriteKey reports whether the source encrypts Secrets, and the published file has yet to.
func (s Snapshot) awaitsFirstWriteKey() bool {
	encrypts := func(f *config.File) bool { return f.Shape().WriteKey("secrets") != config.Plaintext }
	return s.Source != nil && s.Published != nil && encrypts(s.Source) && !encrypts(s.Published)
}

// currentScan returns nil unless there is an audit of the published file, and etcd has not been restored since.
func (s Snapshot) currentScan() *scan.Result {
	if s.Audit == nil || s.Published == nil || s.Audit.Hash != s.Published.Hash() || s.Audit.Restores != s.Restores {
		return nil
	}
	return s.Audit.Result
}

func (s Snapshot) verified() status.Finding {
	if s.Survey == nil {
		return status.Unknown.Finds("NotChecked", "no pass has looked at the cluster yet")
	}
	in := func(state status.Verdict) (premises []status.Premise) {
		return slices.DeleteFunc(slices.Clone(s.Survey.Premises), func(p status.Premise) bool { return p.State != state })
	}
	disproved, pending := in(status.False), in(status.Unknown)
	switch {
	case len(disproved) > 0:
		return status.False.Because(disproved[0].Cause)
	case s.Survey.MembersUnknown != nil:
		return status.Unknown.Because(s.Survey.MembersUnknown)
	case len(pending) > 0:
		return status.Unknown.Because(pending[0].Cause)
	case !s.HasEtcd:
		return status.Unknown.Finds("NoEtcd", "with no etcd flags, little can be checked")
	case !s.Tracker.Answered():
		return status.Unknown.Finds(string(status.APIServerDown), "the API server does not answer")
	case s.Tracker.Index(plan.Unknown.Hash) >= 0:
		return status.Unknown.Finds(string(status.NotLive), "the API server has yet to show what it runs")
	}
	return status.True.Finds("PremisesHold", "every premise that can be checked here holds")
}
