package etcd

import (
	"context"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// kineHealthKey is written by kine itself as it starts, whatever the API server's prefix is.
const kineHealthKey = "/registry/health"

// ErrOldKine is the answer to every read and write of a kine that cannot be used.
var ErrOldKine = fault.Errorf("this is a kine before 0.16.3, which answers some reads with nothing, so a key that is in use could pass for unused").
	WithHint("upgrade to kine 0.16.3 or later, or to a release of your distribution that has it")

// IsKineOwn reports whether kine, or k3s around it, writes a key before any API server has run.
func IsKineOwn(key string) bool {
	return key == kineHealthKey || key == "compact_rev_key" || strings.HasPrefix(key, "/bootstrap/")
}

// dialect tells etcd from kine, which serves part of etcd's protocol from an SQL
// database. It asks before the first read or write of a connection.
type dialect struct{ known, kine atomic.Bool }

func (d *dialect) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if strings.HasPrefix(method, "/etcdserverpb.KV/") && !d.known.Load() {
		err := d.identify(func(method string, req, reply any) error { return invoke(ctx, method, req, reply, conn, opts...) })
		if err != nil {
			return err
		}
	}
	return invoke(ctx, method, req, reply, conn, opts...)
}

// identify remembers no failure, so a daemon carries on once an old kine is upgraded.
func (d *dialect) identify(call func(method string, req, reply any) error) error {
	var list etcdserverpb.MemberListResponse
	err := call(etcdserverpb.Cluster_MemberList_FullMethodName, &etcdserverpb.MemberListRequest{}, &list)
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return err
	}
	// Any other refusal is from etcd's permissions, or a proxy. kine has neither.
	kine := len(list.Members) == 1 && list.Members[0].Name == "kine" && list.Members[0].ID == 0
	if kine {
		// kine does not show its version, so look for the fault: a key that a range around it lacks.
		var alone, inRange etcdserverpb.RangeResponse
		key, end := []byte(kineHealthKey), []byte(clientv3.GetPrefixRangeEnd(kineHealthKey))
		if err := call(etcdserverpb.KV_Range_FullMethodName, &etcdserverpb.RangeRequest{Key: key}, &alone); err != nil {
			return err
		}
		if err := call(etcdserverpb.KV_Range_FullMethodName, &etcdserverpb.RangeRequest{Key: key, RangeEnd: end, Limit: 1}, &inRange); err != nil {
			return err
		}
		if len(inRange.Kvs) < len(alone.Kvs) {
			return ErrOldKine
		}
	}
	d.kine.Store(kine)
	d.known.Store(true)
	return nil
}

// IsKine reports whether a cluster is kine. It waits for an answer only if the cluster has given none yet.
func (c *Client) IsKine(ctx context.Context, cluster *Cluster) (bool, error) {
	d := c.dialects[cluster]
	if !d.known.Load() {
		if _, err := cluster.Get(ctx, c.prefix, clientv3.WithCountOnly()); !d.known.Load() {
			return false, err
		}
	}
	return d.kine.Load(), nil
}

// HasKine reports whether any of the clusters that have answered so far is kine.
func (c *Client) HasKine() bool {
	for _, d := range c.dialects {
		if d.kine.Load() {
			return true
		}
	}
	return false
}
