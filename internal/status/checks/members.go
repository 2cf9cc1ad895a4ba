package checks

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Members judges some members by what they have told the others. It passes over
// a condition for which counts returns false.
func Members(l *ledger.Ledger, healths map[string]ledger.Health, names []string, now time.Time, counts func(status.Condition) bool) status.Finding {
	findings := []status.Finding{status.True.Finds("AllWell", "all is well on %s", text.Safe(cmp.Or(strings.Join(names, ", "), "this machine, which is the only member")))}
	for _, name := range names {
		member, health := l.Members[name], healths[name]
		name = text.Safe(name)
		switch {
		case member.Silent(now):
			findings = append(findings, status.False.Finds("PeerSilent", "on %s, %s, so no change can finish", name, member.TroubleAt(now)).
				WithHint(`start keyturn there; if the machine is gone for good, run "keyturn member remove %s"`, text.ShellWord(name)))
			continue
		case health.Run != member.Run || health.Version == 0:
			findings = append(findings, status.Unknown.Finds("PeerUnheard", "keyturn on %s has not told of its conditions", name).WithHint("if it is an earlier release, upgrade it"))
			continue
		}
		for _, c := range health.Conditions {
			if counts(c) {
				findings = append(findings, c.Status.Finds("Peer"+string(c.Type), "on %s, %s is %s: %s", name, c.Type, c.Status, c.Message).
					WithHint("on %s, %s", name, cmp.Or(c.Hint, `see "keyturn status"`)))
			}
		}
	}
	worst := status.Worst(findings, func(f status.Finding) status.Verdict { return f.Verdict })
	return findings[slices.IndexFunc(findings, func(f status.Finding) bool { return f.Verdict == worst })]
}

// checkMembers fails where the daemons would promote no key.
func (s *subject) checkMembers(ctx context.Context) (string, error) {
	if s.Etcd == nil {
		return "", errNoEtcd
	}
	file, err := s.needFile()
	if err != nil {
		return "", err
	}
	cluster := survey.Request{Etcd: s.Etcd, API: s.API, Flags: &survey.Flags{Cluster: &s.Cluster, Published: s.Publish}, Source: file, Published: file, StateDir: s.StateDir}.Take(ctx)
	switch {
	case cluster.Ledger == nil:
		return "", fault.Unknown(cluster.MembersUnknown)
	case len(cluster.Ledger.Members) == 0:
		return "", notApplicable("no daemon has registered in this etcd")
	}
	if cause := plan.Doubt(cluster.Input); cause != nil {
		return "", cause
	}
	return text.Count(len(cluster.Ledger.Members), "member") + ", and no API server without one", nil
}
