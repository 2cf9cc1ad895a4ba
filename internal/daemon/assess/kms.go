package assess

import (
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// divergedPlugins has a line for each member whose plugin and this one's have
// different keys. Both see the same trial in the ledger, so both say so.
func (s Snapshot) divergedPlugins() []string {
	if s.Ledger == nil || s.LedgerErr != nil {
		return nil
	}
	var diverged []string
	for trial, passed := range s.Ledger.Trials() {
		peer := trial.Reader
		if peer == s.Member {
			peer = trial.Writer
		}
		if !passed && peer != s.Member && (trial.Reader == s.Member || trial.Writer == s.Member) {
			diverged = append(diverged, text.Safe(fmt.Sprintf(
				"the plugins behind %s on %s and on this machine do not share a key, so one API server may not read what the other writes", trial.ReaderKey, peer)))
		}
	}
	slices.Sort(diverged)
	return slices.Compact(diverged)
}
