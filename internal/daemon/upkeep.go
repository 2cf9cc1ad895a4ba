package daemon

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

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
	look   func(context.Context) ([]string, error)
	latest atomic.Pointer[[]string]
}

// upkeepAspect is the part of a snapshot whose change calls for another look.
type upkeepAspect struct{ source, published string }

func upkeepAspectOf(s *gate.Snapshot) upkeepAspect {
	return upkeepAspect{hashOf(s.Source), hashOf(s.Published)}
}

// sync keeps its warnings while the API server is down.
func (u *upkeeper) sync(ctx context.Context) time.Duration {
	found, err := u.look(ctx)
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

func (d *daemon) lookOverInstallation(ctx context.Context) ([]string, error) {
	s := d.gate.Snapshot()
	configs := slices.DeleteFunc([]*config.File{s.Source, s.Published}, func(f *config.File) bool { return f == nil })
	return upkeep.Installation{
		API: d.Cluster.API, Manifest: d.Cluster.Options.Manifest, Configs: configs, Service: os.Getenv("NOTIFY_SOCKET") != "",
	}.Warnings(ctx, d.clock.Now())
}
