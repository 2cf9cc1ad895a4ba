// Package checks has the one list of what keyturn checks about a cluster. Preflight,
// the daemon's conditions and warnings, and the report are views of that list.
//
// A check gets its finding in one of three ways. A probe asks the servers. A judge
// is a pure function of [Facts]. A check with neither is about something that only
// its caller knows, such as the daemon's last pass, and the caller puts the finding in Facts.Found.
//
// Beyond what a rewrite needs, preflight needs these RBAC rules: list on nodes;
// create and delete on secrets in the canary's namespace; and, for the canary Job,
// create, get and delete on jobs.batch there.
package checks

import (
	"context"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/status"
)

// View is a set of the places where checks are shown.
type View uint8

// The views. The conditions are one too, of the checks that name a condition.
const (
	inPreflight View = 1 << iota
	// InReport fails the report, and NoteInReport only makes a note of what it finds.
	InReport
	NoteInReport
	// inUpkeep has the probes that the daemon repeats by itself.
	inUpkeep
)

// Check is one question. Its Name is a promise to scripts.
type Check struct {
	Name string
	In   View
	// Condition, if set, is false when this check fails.
	Condition status.ConditionType

	// probe returns what it found, or an error: notApplicable, fault.Unknown, or any other for a plain failure.
	probe func(*subject, context.Context) (string, error)
	judge func(*Facts) status.Finding
}

// list is in the order that preflight and the report show.
var list = []Check{
	{Name: "APIServerReady", In: inPreflight, probe: (*subject).checkReady},
	{Name: "PublishedFile", In: inPreflight, probe: (*subject).checkPublished},
	{Name: "AutomaticReload", In: inPreflight, probe: (*subject).checkAutoReload},
	{Name: "ControlPlaneNodes", In: inPreflight, probe: (*subject).checkNodes},
	{Name: "StaticPods", In: inPreflight, probe: (*subject).checkStaticPods},
	{Name: "EtcdHealth", In: inPreflight, probe: (*subject).checkEtcdHealth},
	{Name: "EtcdAccess", In: inPreflight, probe: (*subject).checkEtcdAccess},
	{Name: "EtcdQuota", In: inPreflight, probe: (*subject).checkEtcdQuota},
	{Name: "Leftovers", In: inPreflight, probe: (*subject).checkLeftovers},
	{Name: "Members", In: inPreflight, probe: (*subject).checkMembers},
	{Name: "KMSHealth", In: inPreflight, probe: (*subject).checkKMS},
	{Name: "Permissions", In: inPreflight, probe: (*subject).checkPermissions},
	{Name: "CanarySecret", In: inPreflight, probe: (*subject).checkCanarySecret},
	{Name: "CanaryJob", In: inPreflight, probe: (*subject).checkCanaryJob},

	{Name: "ClientCertificate", In: inUpkeep, Condition: status.Maintained, probe: (*subject).checkCertificate},
	{Name: "KMSMounts", In: inUpkeep, Condition: status.Maintained, probe: (*subject).checkMounts},
	{Name: "RBAC", In: inUpkeep, Condition: status.Maintained, probe: (*subject).checkRBAC},
	{Name: "ClusterConfiguration", In: inUpkeep, Condition: status.Maintained, probe: (*subject).checkClusterConfiguration},

	{Name: "SecretsEncrypted", In: InReport, Condition: status.Encrypted, judge: (*Facts).secretsEncrypted},
	{Name: "LiveConfig", In: InReport},
	{Name: "NoPlaintext", In: InReport, Condition: status.Encrypted, judge: (*Facts).noPlaintext},
	{Name: "RevokedKeys", In: InReport, Condition: status.Encrypted, judge: (*Facts).revokedKeys},
	{Name: "WeakKeys", In: InReport, Condition: status.Encrypted, judge: (*Facts).weakKeys},
	{Name: "Readable", In: InReport, Condition: status.Readable, judge: (*Facts).readable},
	{Name: "Recoverable", In: InReport, Condition: status.Recoverable},
	{Name: "KeyAge", In: InReport},
	{Name: "IdentityReader", In: NoteInReport, judge: (*Facts).identityReader},
	{Name: "AESGCM", In: NoteInReport, judge: (*Facts).aesgcm},
	{Name: "StaleObjects", In: NoteInReport, Condition: status.Rewritten, judge: (*Facts).staleObjects},
	{Name: "UnmatchedResources", In: InReport, Condition: status.Encrypted, judge: (*Facts).unmatchedResources},
	{Name: "UnknownPaths", In: InReport, judge: (*Facts).unknownPaths},
	{Name: "Daemons", In: InReport},

	{Name: "Verified", Condition: status.Verified},
	{Name: "KMSHealthy", Condition: status.KMSHealthy},
	{Name: "StateDirectory", Condition: status.Maintained},
	{Name: "FileModes", Condition: status.Maintained},
	{Name: "Sharing", Condition: status.Maintained},
	{Name: "ConfigHazards", Condition: status.Maintained},
	{Name: "Unblocked", Condition: status.Unblocked},
	{Name: "Fresh", Condition: status.Fresh},
	{Name: "PeersHealthy", Condition: status.PeersHealthy},
}

// Result is a check with its finding.
type Result struct {
	Check
	status.Finding
}

// Results returns the findings of the checks that wanted picks, in order. A check
// that is skipped, or whose finding nobody gave, is left out.
func (f *Facts) Results(wanted func(Check) bool) (results []Result) {
	for _, c := range list {
		if !wanted(c) {
			continue
		}
		finding, found := f.Found[c.Name]
		if !found && c.judge != nil {
			finding, found = c.judge(f), true
		}
		if found && finding.Verdict != status.Skipped {
			results = append(results, Result{c, finding})
		}
	}
	return results
}

// Conditions has, for each condition, the first of its checks with the worst verdict.
func (f *Facts) Conditions() (conditions []status.Condition) {
	for _, t := range status.ConditionTypes {
		results := f.Results(func(c Check) bool { return c.Condition == t })
		worst := status.Worst(results, func(r Result) status.Verdict { return r.Verdict })
		if i := slices.IndexFunc(results, func(r Result) bool { return r.Verdict == worst }); i >= 0 {
			r := results[i]
			conditions = append(conditions, status.Condition{Type: t, Status: worst, Reason: r.Reason, Message: r.Message, Hint: r.Hint})
		}
	}
	return conditions
}

// Warnings has a line, with its hint, for each failed check of Maintained. Any other
// condition shows its first failed check itself, so only its further ones get a line.
func (f *Facts) Warnings() (warnings []string) {
	shown := map[status.ConditionType]bool{}
	for _, r := range f.Results(func(c Check) bool { return c.Condition != "" }) {
		if r.Verdict != status.False {
			continue
		}
		if shown[r.Condition] || r.Condition == status.Maintained {
			warnings = append(warnings, strings.TrimSuffix(r.Message+"; "+r.Hint, "; "))
		}
		shown[r.Condition] = true
	}
	return warnings
}
