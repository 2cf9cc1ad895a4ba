package daemon

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func (d *daemon) Revoke(ctx context.Context, next config.Shape) ([]string, error) {
	defer d.reloader.Reload()
	keys, err := d.revoked.Revoke(ctx, d.dir.Shapes(), next, d.clock.Now())
	if err != nil {
		return nil, fault.Unknown(err)
	}
	return keys, nil
}

// syncRevocations keeps a copy of what other members revoke, and puts back what
// a restore of etcd has lost.
func (d *daemon) syncRevocations(ctx context.Context) time.Duration {
	if err := d.revoked.Sync(ctx); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot follow the list of revoked keys", "err", err)
	}
	d.reloader.Reload()
	return loop.Idle
}

func (d *daemon) revocationFaults(s *gate.Snapshot) []string {
	if s.Survey == nil {
		return nil
	}
	var peers []string
	for _, peer := range s.Survey.Peers {
		peers = append(peers, peer.Name)
	}
	if lacking := d.revoked.Lacking(peers); len(lacking) > 0 {
		return []string{fmt.Sprintf("revoked keys could still write on %s: keyturn there is down, or too old to know of them", strings.Join(lacking, ", "))}
	}
	return nil
}
