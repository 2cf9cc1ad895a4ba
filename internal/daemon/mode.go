package daemon

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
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

// openToAll returns those of the source and the published file that have a static key, and that everyone can read.
func (d *daemon) openToAll(s *gate.Snapshot) (paths []string) {
	for path, f := range map[string]*config.File{d.Source: s.Source, d.dir.PublishedPath(): s.Published} {
		if f != nil && statedir.EveryoneCanRead(path) && len(recovery.KeysOf(f)) > 0 {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
