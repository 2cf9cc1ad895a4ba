package assess

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/status"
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

func (s Snapshot) kmsHealthy() status.Finding {
	if failing := gate.Unhealthy(s.KMS); len(failing) > 0 {
		return status.False.Because(status.Waiting.Because(status.KMSUnhealthy, "%s", strings.Join(failing, "; ")).
			WithHint("mend the plugin, and do not restart the API server meanwhile"))
	}
	if diverged := s.divergedPlugins(); len(diverged) > 0 {
		return status.False.Because(status.Waiting.Because(status.PeerKeyMismatch, "%s", strings.Join(diverged, "; ")).
			WithHint("give the plugins the same key; if that takes no restart of a plugin, then send its keyturn SIGHUP"))
	}
	if len(s.KMS) == 0 {
		return status.True.Finds("NoKMS", "the published file has no KMS provider")
	}
	return status.True.Finds("ProbesPass", "each KMS provider encrypts and decrypts")
}
