package report

import (
	"context"

	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
)

// readRecords gives the checks what the daemons and commands have left in etcd.
func (f *facts) readRecords(ctx context.Context) {
	if f.store == nil {
		return
	}
	l := f.survey.Ledger
	revoked, err := revoke.Read(ctx, f.store)
	if err != nil {
		f.checked.Found["RevokedKeys"] = cannotTell(err)
	}
	f.checked.Revoked = revoked
	for _, member := range l.Members {
		f.checked.Peers = append(f.checked.Peers, member.Running...)
	}

	if debt, err := scrub.LoadDebt(ctx, f.store); err != nil {
		f.checked.Residue = cannotTell(err)
	} else if debt.Owed() || (debt == scrub.Debt{} && f.Cluster.Etcd.HasKine()) { // a kine that was never scrubbed
		f.checked.Residue = checks.OldValues
	}

	if len(l.Members) == 0 {
		return
	}
	healths, err := f.store.Healths(ctx)
	// Conditions about the stored objects are left out, as the report's own scan is fresher.
	// So are the unknown ones: other findings say what could not be told.
	counts := func(c status.Condition) bool {
		return c.Status == status.False && c.Type != status.Readable && c.Type != status.Rewritten && (c.Type != status.Encrypted || c.Reason == string(status.KeyRevoked))
	}
	f.checked.Found["Daemons"] = checks.Members(l, healths, l.Names(), f.Now, counts)
	if err != nil {
		f.checked.Found["Daemons"] = cannotTell(err)
	}
}
