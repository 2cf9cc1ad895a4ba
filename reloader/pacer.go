package reloader

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
)

const (
	// Knocking on an empty socket is free, but a plugin that answers with errors
	// may be passing every call on to a KMS that is overloaded.
	unreachableProbeInterval = 100 * time.Millisecond
	failingProbeInterval     = time.Second
	// kmsclient.Watch takes up to a second to reconnect after an outage, and
	// misses a plugin that ends again meanwhile. One more probe covers that.
	rewatchTime = 2 * time.Second
)

// pacer spaces the probes of one provider.
type pacer struct {
	interval time.Duration
	// failing is the last pause, while the plugin answers with errors.
	failing time.Duration
	denied  wait.Backoff
	// unreachable is when the plugin was last found to be away.
	unreachable time.Time
}

// after returns the pause that follows a probe with this result.
func (p *pacer) after(err error) time.Duration {
	switch {
	case err == nil:
		p.failing, p.denied = 0, kmsclient.Backoff()
		if time.Since(p.unreachable) < rewatchTime {
			return min(p.interval, rewatchTime)
		}
		return p.interval
	case errors.Is(err, errUnchecked):
		return 0
	case errors.Is(err, kmsclient.ErrUnreachable):
		p.unreachable = time.Now()
		return min(p.interval, unreachableProbeInterval)
	case kmsclient.IsFragile(err):
		return p.denied.Step()
	}
	// Whoever sets a long interval pays for each call, in an outage too.
	p.failing = max(failingProbeInterval, min(2*p.failing, p.interval/4))
	return min(p.interval, p.failing)
}
