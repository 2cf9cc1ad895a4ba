package daemon

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmswatch"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/kms"
)

func (d *daemon) newKMSWatcher() *kmswatch.Watcher {
	retry := func() {
		d.gate.Trials.Retry()
		d.gate.Rescan()
		d.reloader.Reload()
	}
	return kmswatch.New(kmswatch.Config{
		Etcd: scan.Etcd(d.Cluster.Etcd), Clock: d.clock, ProbeInterval: d.KMSProbeInterval,
		Published: func() *config.File { return d.gate.Snapshot().Published },
		Health:    func() []kms.Health { return d.reloader.Health() },
		OnRestart: retry,
		OnChange: func() {
			d.loops.audit.Wake()
			d.rewriter.doubt()
			retry()
		},
	})
}

// keyIDs are those of the published file's KMS v2 providers, at their last probe.
func (d *daemon) keyIDs() map[string]string {
	ids := map[string]string{}
	for _, h := range d.reloader.Health() {
		if h.KeyID != "" {
			ids[h.Provider] = h.KeyID
		}
	}
	return ids
}

func (d *daemon) kmsOut(key config.Key) bool {
	return slices.ContainsFunc(d.reloader.Health(), func(h kms.Health) bool { return h.Provider == key.String() && h.Err != nil })
}
