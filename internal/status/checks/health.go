package checks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Members judges some members by what they have told the others. Of their conditions,
// only those count that counts picks.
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
