package confirm

import (
	"errors"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// muteGrace is how long a server may fail to answer before that needs a person.
// One that is busy lets a request time out, and one that is starting refuses
// everybody until it has read its RBAC rules.
const muteGrace = 15 * time.Second

// Down reports whether nothing was listening when the server was last asked.
func (t *Tracker) Down() bool { return errors.Is(t.lastErr, apiserver.ErrDown) }

// Answered reports whether the server answered when it was last asked.
func (t *Tracker) Answered() bool { return t.asked && t.lastErr == nil }

// Last returns the server's last answer.
func (t *Tracker) Last() apiserver.Observation { return t.last }

// IDHash identifies the server's Lease, if the server has shown it.
func (t *Tracker) IDHash() string { return t.last.IDHash }

// Hash returns that of the config which the server last showed it runs, or "".
func (t *Tracker) Hash() string {
	switch {
	case t.Answered() && t.last.Hash != "":
		return t.last.Hash
	case t.Evidence != "", t.Origin == Sole:
		return t.Running[0].Hash
	}
	return ""
}

func (t *Tracker) rejects() bool {
	reloads, failures, _ := t.Before.since(t.last)
	return t.Answered() && (t.failing || failures > 0 && (t.last.ReportsHash || reloads == 0) && t.Origin != Adopted)
}

// Pause says why nothing may be published yet, if there is a reason. A reload
// that names no file can be told from the next only if they come one at a time.
func (t *Tracker) Pause() *status.Cause {
	if t.Origin != Sole || !t.Answered() || t.last.ReportsHash || t.rejects() {
		return nil
	}
	return t.Awaiting("the API server has yet to load the previous step")
}

// Awaiting explains why the published file is not confirmed: with usual, unless
// the server may well be running it and cannot show that.
func (t *Tracker) Awaiting(usual string) *status.Cause {
	if t.Answered() && !t.last.ReportsHash && t.last.AutoReload && t.mayHaveLoaded() {
		return status.Converging.Because(status.NotLive,
			"the API server (%s) does not say which file it has loaded, so it is watched for %.0f seconds in which it finds nothing to reload", t.last.Version, t.pollLimit().Seconds())
	}
	return status.Converging.Because(status.NotLive, "%s", usual)
}

// Trouble says what is wrong with the server, if anything that needs a person is.
func (t *Tracker) Trouble(now time.Time) *status.Cause {
	switch {
	case !t.asked:
		return nil
	case t.Down():
		return status.Waiting.Because(status.APIServerDown, "the API server is not running").WithHint("start it")
	case t.lastErr != nil && now.Sub(t.muteSince) < muteGrace:
		return nil
	case t.lastErr != nil:
		return status.Waiting.Because(status.APIServerDown, "the API server cannot be asked what it runs: %w", t.lastErr)
	case t.isCrowded(now):
		return status.Waiting.Because(status.APIServerElsewhere, "more than one API server answers at this address").
			WithHint("set --apiserver-url to this machine's own server, not a load balancer")
	case !t.Given || t.Evidence != "":
		return nil
	case !t.last.Encrypts:
		return status.Waiting.Because(status.APIServerElsewhere, "the API server runs with no encryption config").
			WithHint("restart it with --encryption-provider-config naming the published file, and --encryption-provider-config-automatic-reload=true")
	case t.readsOtherFile():
		return t.Elsewhere()
	case t.rejects():
		return status.Waiting.Because(status.APIServerRejects, "the API server (%s) rejects the published file, and will not start from it either unless the cause is a KMS", t.last.Version).
			WithHint("its log says why: look for a missing feature gate, a field that this version lacks, a file it may not read, or a KMS socket that it cannot reach")
	case !t.last.AutoReload:
		return status.Waiting.Because(status.ReloadOverdue, "the API server does not reload its encryption config").
			WithHint("restart it, with --encryption-provider-config-automatic-reload=true or from a postSwap hook")
	case now.Sub(t.PublishedAt) < t.pollLimit() || now.Sub(t.last.Started) < t.pollLimit() || !t.last.ReportsHash && t.mayHaveLoaded():
		return nil
	case t.last.Hash != "" && t.Running[0].Hash == plan.Unknown.Hash:
		return status.Waiting.Because(status.APIServerElsewhere, "the API server runs a config that keyturn has not seen (%s)", text.ShortHash(t.last.Hash)).
			WithHint("its --encryption-provider-config must name the published file")
	}
	return status.Waiting.Because(status.ReloadOverdue, "the API server has not loaded the published file in over two of its polls").
		WithHint("its --encryption-provider-config must name the published file, through a mount of the directory and not of the file")
}
