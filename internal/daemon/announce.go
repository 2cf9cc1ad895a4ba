package daemon

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/announce"
	"github.com/keyturn-project/keyturn/internal/report"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
)

// newAnnouncer returns nil for a daemon that has no API server.
func (d *daemon) newAnnouncer() *announce.Announcer {
	if d.Cluster.API == nil {
		return nil
	}
	return announce.New(announce.Config{
		API: d.Cluster.API, Member: d.MemberName, Version: d.Version, Archive: d.dir.Archive, Clock: d.clock,
		Status: func() status.Status { return report.ForCluster(d.snapshot()) },
	})
}

// log adds to the history, on which nothing depends.
func (d *daemon) log(ctx context.Context, events ...statedir.Event) {
	for _, event := range events {
		if err := d.dir.Log(event); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot add to the history", "event", event.Kind)
		}
	}
}
