// Package kmswatch notices that a KMS has lost a key which stored objects need,
// while the API server's cache can still save them.
//
// A scan is the only judge of that, and is costly. So the watcher keeps a sample
// for each key ID in use, which is a wrapped seed, has the plugin open a few in
// each round, and scans only when something has changed.
//
// A denied Decrypt can take a plugin, and its API server, out of service. So
// what has been refused is asked for again only after a change or a long pause.
package kmswatch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/kms"
)

// tick is how often the watcher consults what is in memory.
const tick = time.Second

// Config connects a Watcher to a daemon.
type Config struct {
	Etcd  scan.Source
	Clock clock.PassiveClock
	// ProbeInterval is that of the health probe. Rounds are a quarter longer,
	// which leaves some calls a minute to spare for scans.
	ProbeInterval time.Duration
	// Published returns nil if there is no published file yet.
	Published func() *config.File
	// Health returns the latest probe of each of its providers.
	Health func() []kms.Health
	// OnRestart is told that a plugin has ended or come back.
	OnRestart func()
	// OnChange is told of a new key ID, and that a key is lost or is so no longer.
	OnChange func()
}

// Watcher follows the KMS providers of the published file.
type Watcher struct {
	cfg     Config
	verdict atomic.Pointer[verdict]
	// rescan asks for a scan.
	rescan atomic.Bool
	// audited is the latest full scan, until the loop has taken its samples.
	audited atomic.Pointer[scan.Result]

	// The rest belongs to Sync. watched is the hash of the file that it last saw.
	watched   string
	nextRound time.Time
	keyIDs    map[string]string
	samples   samples
	// denied paces the scans that would repeat a refusal, and retryAt is the next.
	denied  wait.Backoff
	retryAt time.Time
}

// New returns a watcher that does nothing until Sync.
func New(cfg Config) *Watcher {
	w := &Watcher{cfg: cfg, keyIDs: map[string]string{}, denied: kmsclient.Backoff()}
	w.verdict.Store(&verdict{})
	return w
}

// Rescan asks for a scan now, whatever pause is in force.
func (w *Watcher) Rescan() { w.rescan.Store(true) }

// Audited takes in a scan that decrypted everything with the published file.
func (w *Watcher) Audited(result *scan.Result) { w.audited.Store(result) }

// Sync is a loop.Sync, to be woken when another file is published.
func (w *Watcher) Sync(ctx context.Context) time.Duration {
	file, now := w.cfg.Published(), w.cfg.Clock.Now()
	if file == nil {
		return 0
	}
	if file.Hash() != w.watched {
		w.watched, w.nextRound = file.Hash(), now
		w.Rescan()
	}
	roundIsDue := !now.Before(w.nextRound)
	if roundIsDue {
		w.nextRound = now.Add(w.cfg.ProbeInterval * 5 / 4)
	}
	w.step(ctx, file, roundIsDue)
	if len(file.KMSEntries()) == 0 && len(w.Lost()) == 0 {
		return 0
	}
	return tick
}

// WatchPlugins notices at once when a plugin of the published file ends or comes
// back. It is a loop.Sync that runs until it is restarted for another file.
func (w *Watcher) WatchPlugins(ctx context.Context) time.Duration {
	file := w.cfg.Published()
	if file == nil {
		return 0
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	restarted := make(chan struct{}, 1)
	for _, entry := range file.KMSEntries() {
		wg.Go(func() { kmsclient.Watch(ctx, entry, restarted) })
	}
	for {
		select {
		case <-ctx.Done():
			return 0
		case <-restarted:
			w.Rescan()
			w.cfg.OnRestart()
		}
	}
}

// step scans if there is a reason to.
func (w *Watcher) step(ctx context.Context, file *config.File, roundIsDue bool) {
	last, health := w.verdict.Load(), w.cfg.Health()
	due := w.rescan.Swap(false)
	if w.keyIDChanged(health) {
		due = true
		w.cfg.OnChange()
	}
	if audit := w.audited.Swap(nil); audit != nil {
		if (len(audit.Lost) > 0) != (len(last.lost) > 0) {
			due = true
		} else if len(audit.Lost) == 0 {
			w.samples.keep(audit)
		}
	}
	if len(last.lost) > 0 && w.retryAt.IsZero() { // Prove has found it
		w.retryAt = w.cfg.Clock.Now().Add(w.denied.Step())
	}
	switch {
	case due:
	case !w.retryAt.IsZero() && !w.cfg.Clock.Now().Before(w.retryAt):
	case roundIsDue && w.samples.anyRefused(ctx, working(file, health)):
	case roundIsDue && last.someWereMoved(ctx, w.cfg.Etcd):
	default:
		return
	}
	w.scan(ctx, file)
}

// keyIDChanged passes over a probe that got no ID, as after a denied Decrypt.
func (w *Watcher) keyIDChanged(health []kms.Health) (changed bool) {
	for _, h := range health {
		if h.KeyID == "" {
			continue
		}
		if last, known := w.keyIDs[h.Provider]; known && last != h.KeyID {
			changed = true
		}
		w.keyIDs[h.Provider] = h.KeyID
	}
	return changed
}

// working returns the key ID of each KMS v2 provider that is healthy.
func working(file *config.File, health []kms.Health) map[config.Entry]string {
	keyIDs := map[config.Entry]string{}
	for _, entry := range file.KMSEntries() {
		i := slices.IndexFunc(health, func(h kms.Health) bool { return h.Provider == entry.Key.String() })
		if i >= 0 && health[i].Err == nil && entry.Key.Provider == config.KMSv2 {
			keyIDs[entry] = health[i].KeyID
		}
	}
	return keyIDs
}

// scan judges file, and sets when to do so again if nothing changes.
func (w *Watcher) scan(ctx context.Context, file *config.File) {
	result, err := w.judge(ctx, file)
	now := w.cfg.Clock.Now()
	switch {
	case kmsclient.IsFragile(err), err == nil && len(result.Lost) > 0:
		w.retryAt = now.Add(w.denied.Step())
	case err != nil:
		klog.FromContext(ctx).V(1).Info("Cannot tell whether the KMS decrypts what is stored", "err", err)
		w.retryAt = now.Add(w.cfg.ProbeInterval)
	default:
		w.retryAt, w.denied = time.Time{}, kmsclient.Backoff()
	}
	if err == nil {
		w.samples.keep(result)
	}
}
