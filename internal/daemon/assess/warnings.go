package assess

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// tamperingShown is how long status warns of a change to the published file.
const tamperingShown = 24 * time.Hour

func (s Snapshot) warnings(headline *status.Cause, conditions []status.Condition) []string {
	var warnings []string
	add := func(c *status.Cause) {
		if c != nil && c.Reason != headline.Reason {
			warnings = append(warnings, c.Message)
		}
	}
	add(s.Tracker.Trouble(s.At))
	switch {
	case !s.HasEtcd:
		warnings = append(warnings, "with no etcd flags keyturn assumes one API server, which is not safe for several")
	case s.LedgerErr != nil && !errors.Is(s.LedgerErr, context.Canceled):
		add(ledger.CauseOf(s.LedgerErr))
	case s.Survey == nil || s.Survey.MembersUnknown != nil: // the Leases were not read
	case len(s.Survey.Strangers) > 0 && headline.Reason != status.UnknownAPIServer:
		warnings = append(warnings, "no keyturn runs beside the API server on "+strings.Join(s.Survey.Strangers, ", "))
	case s.Tracker.Evidence != "" && s.Survey.Lease == nil:
		warnings = append(warnings, "etcd has no identity Lease for this API server, so other servers may be going unnoticed too")
	}
	warnings = append(warnings, s.peerWarnings(headline)...)
	if s.Tampering != "" && s.At.Sub(s.TamperedAt) < tamperingShown {
		warnings = append(warnings, fmt.Sprintf("at %s %s", s.TamperedAt.UTC().Format(time.RFC3339), s.Tampering))
	}
	if s.Rewrite.Wanted {
		add(s.Rewriter.Failure)
		add(s.Rewriter.Leftovers)
	}
	for _, c := range conditions {
		said := slices.Contains(warnings, c.Message) || c.Reason == string(status.UnknownAPIServer) || c.Type == status.KMSHealthy // these have warnings of their own
		said = said || c.Type == status.Maintained || (c.Type == status.Unblocked && c.Message == headline.Message)
		if c.Status == status.False && !said {
			warnings = append(warnings, c.Message)
		}
	}
	for _, h := range s.KMS {
		if h.Err != nil && len(s.Lost.Of(h.Provider)) == 0 { // which Readable has said
			warnings = append(warnings, text.Safe(h.Provider)+" is unhealthy: "+fault.Message(h.Err))
		}
	}
	for i, err := range s.shareFaults() {
		if i > 0 { // Maintained has the first
			warnings = append(warnings, err.Error())
		}
	}
	if s.Schedule == nil && s.Published != nil && s.Published.Shape().WritesAESGCM() {
		warnings = append(warnings, config.AESGCMLimit)
	}
	if s.Schedule != nil && s.Schedule.SaveErr != nil {
		warnings = append(warnings, "cannot write the keys' ages: "+fault.Message(s.Schedule.SaveErr))
	}
	if s.PostSwap != nil {
		warnings = append(warnings, *s.PostSwap)
	}
	return slices.Concat(warnings, s.divergedPlugins(), s.archiveWarnings(), s.Faults)
}
