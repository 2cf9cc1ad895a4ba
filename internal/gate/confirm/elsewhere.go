package confirm

import (
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Unpublished is a config that the server has shown, and that was not at the
// published path. It reads another file, even if that later has the same bytes.
type Unpublished struct {
	Hash string `json:"hash"`
	// Started tells this run of the server from the next, which may have other flags.
	Started time.Time `json:"started"`
	// Source means that the config was the source.
	Source bool `json:"source,omitempty"`
}

// SetOtherFile says which file the server's manifest names in place of the
// published one. nil means that nothing of the kind is known.
func (t *Tracker) SetOtherFile(other error) {
	t.otherFile = other
	if t.readsOtherFile() && t.Index(plan.Unknown.Hash) < 0 && t.Running[0].Hash != plan.Unencrypted.Hash {
		t.disown()
	}
}

func (t *Tracker) readsOtherFile() bool {
	return t.Given && (t.otherFile != nil || t.Unpublished != nil)
}

// disown records that the server may be running anything, and that nothing seen
// of it so far will ever confirm the published file.
func (t *Tracker) disown() {
	t.runs(plan.Unknown)
	t.watchFrom(countersOf(t.last))
}

// notePublished keeps Unpublished up to date. known is whether the config that
// the server shows has been published here, or is the source.
func (t *Tracker) notePublished(o apiserver.Observation, known bool) {
	if u := t.Unpublished; u != nil {
		restarted := o.Started.Sub(u.Started).Abs() > startWander
		// The source is often the published file's twin, so a server that moves on from it proves nothing.
		if restarted || (known && !u.Source && o.Hash != u.Hash) {
			t.Unpublished = nil
		}
	}
	if !t.Given || o.Hash == "" || t.Index(o.Hash) >= 0 {
		return
	}
	isSource := o.Hash == t.NewSource
	wasOurs := t.Evidence != "" || t.Origin == Sole
	if isSource || wasOurs {
		t.Unpublished = &Unpublished{o.Hash, o.Started.UTC(), isSource}
	}
}

// Elsewhere explains what shows that the server reads another file, if anything does.
func (t *Tracker) Elsewhere() *status.Cause {
	const hint = "its --encryption-provider-config must name the published file; mend that, and restart it"
	switch u := t.Unpublished; {
	case !t.readsOtherFile():
		return nil
	case t.otherFile != nil:
		return status.Waiting.Because(status.APIServerElsewhere, "%w", t.otherFile)
	case u.Source:
		return status.Waiting.Because(status.APIServerElsewhere, "the API server reads the source itself: it loaded %s before that was published", text.ShortHash(u.Hash)).WithHint(hint)
	default:
		return status.Waiting.Because(status.APIServerElsewhere, "the API server runs a config that keyturn has not seen at the published path (%s)", text.ShortHash(u.Hash)).WithHint(hint)
	}
}
