// Package announce shows a daemon to kubectl: Events for what happens, and a
// ConfigMap with its status. It is output only. No daemon reads any of it back,
// and nothing waits for it.
package announce

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// heartbeat is how often a status is written although it has not changed.
	heartbeat = time.Minute
	// pause is the least time between two rounds of writes, and retryPause that
	// after a round that the server did not answer.
	pause, retryPause = 2 * time.Second, 10 * time.Second
	// maxPending bounds the Events that wait for the server. The oldest give way.
	maxPending = 100
)

// Config says what to announce, and where.
type Config struct {
	API             *apiserver.Client
	Member, Version string
	Status          func() status.Status
	// Archive's history is announced from the moment of New.
	Archive *statedir.Archive
	Clock   clock.PassiveClock
}

// Announcer announces one daemon.
type Announcer struct {
	Config

	mu      sync.Mutex
	pending []*corev1.Event
	noted   status.Status

	// The rest belongs to Sync.
	restUntil time.Time
	// refused means that the server's refusal has been logged.
	refused     bool
	historyRead int64
	written     Member
	uid         types.UID
}

// New returns an Announcer. It writes nothing before Sync.
func New(cfg Config) *Announcer {
	a := &Announcer{Config: cfg}
	_, a.historyRead = cfg.Archive.HistoryFrom(0)
	return a
}

// Note takes the status at the end of a pass, so that a refusal gets its Event
// however soon it is over. It never blocks.
func (a *Announcer) Note(s status.Status) {
	a.mu.Lock()
	old := a.noted
	if s.Phase != status.Starting && s.Phase != status.Converging {
		a.noted = s
	}
	changed := old.Phase != a.noted.Phase || old.Reason != a.noted.Reason || old.SourceHash != a.noted.SourceHash
	a.mu.Unlock()
	if changed {
		a.queue(a.ofStatus(s))
	}
}

func (a *Announcer) queue(event *corev1.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pending = append(a.pending, event)
	a.pending = a.pending[max(0, len(a.pending)-maxPending):]
}

// Sync is a loop.Sync. However often it is woken, it rests between rounds of writes.
func (a *Announcer) Sync(ctx context.Context) time.Duration {
	if left := a.restUntil.Sub(a.Clock.Now()); left > 0 {
		return left
	}
	rest := pause
	switch err := a.round(ctx); {
	case err == nil || ctx.Err() != nil:
		a.refused = false
	case !isRefusal(err):
		klog.FromContext(ctx).V(2).Info("Cannot announce the status yet", "err", fault.Message(err))
		rest = retryPause
	default:
		if !a.refused {
			message, hint := fault.Split(err)
			klog.FromContext(ctx).Info("kubectl will not show all of this member's status and Events", "err", message, "hint", hint)
		}
		rest, a.refused = heartbeat, true
	}
	a.restUntil = a.Clock.Now().Add(rest)
	return heartbeat
}

// round writes the status first, since that is what the Events are about.
func (a *Announcer) round(ctx context.Context) error {
	var history []statedir.Event
	history, a.historyRead = a.Archive.HistoryFrom(a.historyRead)
	for _, event := range history {
		a.queue(a.ofHistory(event))
	}
	statusErr := a.unlessStarting(ctx, a.keepStatus(ctx))
	if statusErr != nil && !isRefusal(statusErr) {
		return statusErr
	}
	return cmp.Or(a.sendEvents(ctx), statusErr)
}

func (a *Announcer) keepStatus(ctx context.Context) error {
	m := Member{Version: formatVersion, Keyturn: a.Version, Updated: a.Clock.Now().UTC(), Status: a.Status()}
	m.Members = nil // each has a ConfigMap of its own
	if reflect.DeepEqual(m.Status, a.written.Status) && m.Updated.Sub(a.written.Updated) < heartbeat {
		return nil
	}
	uid, err := write(ctx, a.API, m)
	if err == nil {
		a.written, a.uid = m, uid
	}
	return err
}

// sendEvents keeps an Event until the server has either taken it or refused it.
func (a *Announcer) sendEvents(ctx context.Context) error {
	a.mu.Lock()
	events := slices.Clone(a.pending)
	a.mu.Unlock()
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return a.FirstTimestamp.Compare(b.FirstTimestamp.Time) })
	var refusal error
	for _, event := range events {
		if refusal == nil {
			event.InvolvedObject.UID = a.uid
			refusal = a.unlessStarting(ctx, create(ctx, a.API, event))
			if refusal != nil && !isRefusal(refusal) {
				return refusal
			}
		}
		a.mu.Lock()
		a.pending = slices.DeleteFunc(a.pending, func(other *corev1.Event) bool { return other == event })
		a.mu.Unlock()
	}
	return refusal
}

var errStarting = errors.New("the API server is not ready")

// unlessStarting returns err, unless that is the denial which a server gives
// everybody until it has read its RBAC rules.
func (a *Announcer) unlessStarting(ctx context.Context, err error) error {
	if apiserver.Code(err) != http.StatusForbidden {
		return err
	}
	if a.API.Ready(ctx) != nil {
		return errStarting
	}
	return err
}

// isRefusal reports whether asking again soon would get the same answer. A server
// that is starting has no namespaces yet, so 404 is none.
func isRefusal(err error) bool {
	code := apiserver.Code(err)
	return code/100 == 4 && !slices.Contains([]int{http.StatusNotFound, http.StatusConflict, http.StatusTooManyRequests}, code)
}
