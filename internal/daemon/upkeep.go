package daemon

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/utils/ptr"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
)

const (
	upkeepInterval = 5 * time.Minute
	// upkeepRetry is short, so that a warning ends soon after it is heeded.
	upkeepRetry = 20 * time.Second
)

// upkeeper looks for what the installation has outgrown. No step depends on it.
type upkeeper struct {
	look   func(context.Context) map[string]status.Finding
	latest atomic.Pointer[map[string]status.Finding]
}

// upkeepAspect is the part of a snapshot whose change calls for another look.
type upkeepAspect struct{ source, published string }

func upkeepAspectOf(s *gate.Snapshot) upkeepAspect {
	return upkeepAspect{hashOf(s.Source), hashOf(s.Published)}
}

// sync keeps a finding for as long as the API server cannot be asked about it again.
func (u *upkeeper) sync(ctx context.Context) time.Duration {
	before, found := u.findings(), u.look(ctx)
	next := upkeepInterval
	for name, finding := range found {
		switch {
		case finding.Verdict == status.Unknown && before[name].Verdict != "":
			found[name] = before[name]
		case finding.Verdict == status.False && finding != before[name]:
			klog.FromContext(ctx).Info("The installation needs attention", "detail", finding.Message, "hint", finding.Hint)
		}
		if finding.Fails() {
			next = upkeepRetry
		}
	}
	u.latest.Store(&found)
	return next
}

func (u *upkeeper) findings() map[string]status.Finding { return ptr.Deref(u.latest.Load(), nil) }

func (d *daemon) lookOverInstallation(ctx context.Context) map[string]status.Finding {
	s := d.gate.Snapshot()
	configs := slices.DeleteFunc([]*config.File{s.Source, s.Published}, func(f *config.File) bool { return f == nil })
	return checks.Installation{Configs: configs, Service: os.Getenv("NOTIFY_SOCKET") != "", Now: d.clock.Now()}.Probe(ctx, d.Cluster)
}
