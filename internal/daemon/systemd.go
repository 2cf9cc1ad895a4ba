package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// tellSystemd does nothing outside a Type=notify unit. systemd acts on silence, so a failure needs no handling.
func tellSystemd(state string) { _, _ = systemd.SdNotify(false, state) }

// syncSystemd returns the loop.Sync that reports readiness, the phase and signs of
// life. Ready means that a unit ordered after this one finds the published file,
// or that waiting longer would not help. As with /readyz, nothing that the
// daemon waits for makes it look dead.
func (d *daemon) syncSystemd() loop.Sync {
	interval, ready := 5*time.Second, false
	if watchdog, _ := systemd.SdWatchdogEnabled(false); watchdog > 0 {
		interval = min(interval, watchdog/3)
	}
	return func(context.Context) time.Duration {
		s := d.snapshot().Headline()
		if !ready && (d.reloader.Current() != nil || s.Phase == status.Waiting || s.Phase == status.Refused) {
			ready = true
			tellSystemd(systemd.SdNotifyReady)
		}
		if d.reloader.Running() {
			tellSystemd(systemd.SdNotifyWatchdog + "\nSTATUS=" + string(s.Phase) + ": " + text.Safe(s.Message))
		}
		if !ready {
			return 20 * time.Millisecond
		}
		return interval
	}
}
