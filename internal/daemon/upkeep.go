package daemon

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/upkeep"
	"github.com/keyturn-project/keyturn/internal/gate"
)

const (
	upkeepInterval = 5 * time.Minute
	// upkeepRetry is short, so that a warning ends soon after it is heeded.
	upkeepRetry = 20 * time.Second
)

// upkeeper looks for what the installation has outgrown. No step depends on it.
type upkeeper struct {
	clock    clock.Clock
	snapshot func() *gate.Snapshot
	look     func(context.Context, []*config.File) ([]string, error)

	wake   signal
	again  atomic.Bool
	latest atomic.Pointer[[]string]
}

// run looks at the start, when a config changes, on request, and now and then.
func (u *upkeeper) run(ctx context.Context) {
	var last []*config.File
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-u.wake:
		case <-due:
			u.again.Store(true)
		}
		s := u.snapshot()
		configs := slices.DeleteFunc([]*config.File{s.Source, s.Published}, func(f *config.File) bool { return f == nil })
		same := slices.EqualFunc(configs, last, func(a, b *config.File) bool { return a.Hash() == b.Hash() })
		if !u.again.Swap(false) && same && due != nil {
			continue
		}
		last, due = configs, u.clock.After(u.refresh(ctx, configs))
	}
}

// refresh returns the time until the next look. An API server that is down takes
// back no warning.
func (u *upkeeper) refresh(ctx context.Context, configs []*config.File) time.Duration {
	found, err := u.look(ctx, configs)
	if err != nil && len(found) == 0 {
		return upkeepRetry
	}
	for _, warning := range found {
		if !slices.Contains(u.warnings(), warning) {
			klog.FromContext(ctx).Info("The installation needs attention", "detail", warning)
		}
	}
	u.latest.Store(&found)
	if len(found) > 0 {
		return upkeepRetry
	}
	return upkeepInterval
}

func (u *upkeeper) warnings() []string {
	if latest := u.latest.Load(); latest != nil {
		return *latest
	}
	return nil
}

func (d *daemon) lookOverInstallation(ctx context.Context, configs []*config.File) ([]string, error) {
	return upkeep.Installation{
		API: d.Cluster.API, Manifest: d.Cluster.Options.Manifest, Configs: configs, Service: os.Getenv("NOTIFY_SOCKET") != "",
	}.Warnings(ctx, d.clock.Now())
}
