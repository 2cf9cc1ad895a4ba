package daemon

import (
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/kmsclient"
	"github.com/keyturn-project/keyturn/internal/kmswatch"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/kms"
)

func (d *daemon) newKMSWatcher() *kmswatch.Watcher {
	// The reloader's transformers dial each endpoint as it is written, so the rest has to.
	kmsclient.FollowMounts(nil)
	retry := func() {
		d.gate.RetryKMS()
		d.gate.Rescan()
		d.reloader.Reload()
	}
	return kmswatch.New(kmswatch.Config{
		Etcd: scan.Etcd(d.Cluster.Etcd), Clock: d.clock, ProbeInterval: d.KMSProbeInterval,
		Published: func() *config.File { return d.gate.Snapshot().Published },
		Health:    func() []kms.Health { return d.reloader.Health() },
		OnRestart: retry,
		OnChange: func() {
			d.auditor.again.Store(true)
			d.rewriter.again.Store(true)
			retry()
		},
	})
}

// rewriteOrder is the gate's, unless that would stand in the way of a rescue.
// While a key is lost nothing is published, so waiting for the source's write
// keys would be for ever. The objects go to those of the published file.
func (d *daemon) rewriteOrder() gate.RewriteOrder {
	s := d.gate.Snapshot()
	if len(d.kms.Lost()) == 0 || s.Rewrite.Blocked == nil || s.Survey == nil || s.Survey.Published == nil {
		return s.Rewrite
	}
	in := s.Survey.Input
	in.Source = in.Published
	rescue := gate.RewriteOrder{Wanted: s.Rewrite.Wanted || d.AutoRewrite, Config: in.Published, SourceHash: in.Published.Hash()}
	rescue.Blocked, _ = plan.Rewritable(in)
	return rescue
}
