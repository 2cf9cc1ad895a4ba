package daemon

import (
	"context"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// tellSystemd reports readiness, the phase and signs of life to a Type=notify
// unit. Ready means that a unit ordered after this one finds the published file,
// or that waiting longer would not help. As with /readyz, nothing that the
// daemon waits for makes it look dead.
func (d *daemon) tellSystemd(ctx context.Context) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	notify := func(state string) { _, _ = systemd.SdNotify(false, state) } // systemd acts on silence
	defer notify(systemd.SdNotifyStopping)
	interval := 5 * time.Second
	if watchdog, _ := systemd.SdWatchdogEnabled(false); watchdog > 0 {
		interval = min(interval, watchdog/3)
	}
	for ready := false; ctx.Err() == nil; {
		s, pause := d.snapshot().Headline(), interval
		switch {
		case ready:
		case d.reloader.Current() != nil || s.Phase == status.Waiting || s.Phase == status.Refused:
			ready = true
			notify(systemd.SdNotifyReady)
		default:
			pause = 20 * time.Millisecond
		}
		if d.reloader.Running() {
			notify(systemd.SdNotifyWatchdog + "\nSTATUS=" + string(s.Phase) + ": " + text.Safe(s.Message))
		}
		select {
		case <-ctx.Done():
		case <-d.clock.After(pause):
		}
	}
}
