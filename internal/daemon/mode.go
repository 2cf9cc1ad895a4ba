package daemon

import (
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// wireFileMode keeps new keys out of a published file that everyone can read.
func (d *daemon) wireFileMode(cfg *gate.Config) {
	if manifest := d.Cluster.Manifest; manifest != nil {
		d.dir.ServerUID = new(manifest.RunsAs())
	}
	cfg.Holds = append(cfg.Holds, func(in plan.Input, step *plan.Step) *status.Cause {
		if step == nil {
			return nil
		}
		return d.dir.CheckPublishedMode(in, step.File)
	})
}
