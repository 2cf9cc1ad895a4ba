package report

import (
	"context"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
)

// recoverable goes by the daemon, which alone knows what its operator has chosen.
// With no daemon, it goes by the records in etcd.
func (f *facts) recoverable(ctx context.Context) status.Finding {
	if i := slices.IndexFunc(f.Conditions, func(c status.Condition) bool { return c.Type == status.Recoverable }); i >= 0 && f.Conditions[i].Status != status.Unknown {
		c := f.Conditions[i]
		return status.Finding{Verdict: c.Status, Message: c.Message, Hint: c.Hint}
	}
	skipped := status.Finding{Verdict: status.Skipped}
	if f.store == nil || f.file == nil {
		return skipped // other findings say what is lacking
	}
	var recipients []string
	allSealed, made := true, recovery.MadeIn(f.history)
	for _, key := range recovery.KeysOf(f.file) {
		sealedTo, err := recovery.Recipients(ctx, f.store.Places(), key)
		switch {
		case err != nil:
			return cannotTell(err)
		case len(sealedTo) == 0 && slices.Contains(made, key.Key):
			return status.False.Finds("", "keyturn made %s, and it is sealed to no recovery key", key.Key).WithHint(recovery.GiveOne)
		}
		allSealed = allSealed && len(sealedTo) > 0
		recipients = append(recipients, sealedTo...)
	}
	if !allSealed || len(recipients) == 0 {
		return skipped // keyturn made none of the keys that lack a record
	}
	return status.True.Finds("", "every static key is sealed in etcd to %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(recipients))), " and "))
}
