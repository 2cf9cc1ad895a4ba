package report

import (
	"context"

	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
)

// readRecords gives the checks what the daemons and commands have left in etcd.
func (f *facts) readRecords(ctx context.Context) {
	store, err := ledger.NewStore(f.Cluster.Etcd)
	l := f.survey.Ledger
	if err != nil || l == nil {
		return // there can be none, or LiveConfig says why they cannot be read
	}
	revoked, err := revoke.Read(ctx, store)
	if err != nil {
		f.checked.Found["RevokedKeys"] = cannotTell(err)
	}
	f.checked.Revoked = revoke.Names(revoked)
	for _, member := range l.Members {
		f.checked.Peers = append(f.checked.Peers, member.Running...)
	}

	if debt, err := scrub.LoadDebt(ctx, store); err != nil {
		f.checked.Residue = cannotTell(err)
	} else if debt.Owed() || (debt == scrub.Debt{} && f.Cluster.Etcd.HasKine()) { // whose rows nobody has vouched for
		f.checked.Residue = checks.OldValues
	}

	if len(l.Members) == 0 {
		return
	}
	healths, err := store.Healths(ctx)
	// The report has a fresher answer about the stored objects, and what a daemon cannot tell, it says itself.
	counts := func(c status.Condition) bool {
		return c.Status == status.False && c.Type != status.Readable && c.Type != status.Rewritten && (c.Type != status.Encrypted || c.Reason == string(status.KeyRevoked))
	}
	f.checked.Found["Daemons"] = checks.Members(l, healths, l.Names(), f.Now, counts)
	if err != nil {
		f.checked.Found["Daemons"] = cannotTell(err)
	}
}
