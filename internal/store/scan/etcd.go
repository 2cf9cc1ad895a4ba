package scan

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/status"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Etcd returns the Source for a live cluster. Its reads are linearizable, so a
// scan sees every write that was acknowledged before it began.
func Etcd(client *etcd.Client) Source { return etcdSource{client} }

type etcdSource struct{ client *etcd.Client }

func (s etcdSource) prefix() string { return s.client.Prefix() }

func (s etcdSource) open(timeout time.Duration) []view {
	var views []view
	for _, cluster := range s.client.All() {
		views = append(views, &etcdView{client: s.client, cluster: cluster, timeout: timeout})
	}
	return views
}

type etcdView struct {
	client  *etcd.Client
	cluster *clientv3.Client
	timeout time.Duration
	// first is the header of the first response.
	first *etcdserverpb.ResponseHeader
}

func (v *etcdView) revision() int64 { return v.first.GetRevision() }

func (v *etcdView) holds(name string) bool {
	if v.client.For(name) == v.cluster {
		return true
	}
	// kube-apiserver accepts an override for a custom resource, or for another
	// that is stored under its group's name, and then ignores it.
	dir, _ := resource.Dir(name)
	return v.cluster == v.client.Main() && (!resource.IsBuiltin(name) || strings.Contains(dir, "."))
}

func (v *etcdView) read(ctx context.Context, q query) (page, error) {
	resp, err := v.request(ctx, q)
	endpoints := v.cluster.Endpoints()
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && len(endpoints) > 1 {
		resp, err = v.request(ctx, q) // goes to the next member
	}
	where := "etcd at " + strings.Join(endpoints, ",")
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return page{}, fault.Errorf("%s did not answer within %v: %w", where, v.timeout, err).
			WithHint("check that it is up and has a quorum, and that the --etcd-* flags are the API server's")
	case errors.Is(err, rpctypes.ErrCompacted):
		return page{}, errCompacted
	case status.Code(err) == codes.ResourceExhausted && q.limit > 1:
		return page{}, errTooLarge
	case err != nil:
		return page{}, fmt.Errorf("reading %s: %w", where, err)
	}
	if v.first == nil {
		v.first = resp.Header
	}
	if resp.Header.GetClusterId() != v.first.GetClusterId() {
		return page{}, fault.Errorf("%s is more than one cluster", where).WithHint("list only the members of the API server's etcd")
	}
	return page{resp.Kvs, resp.Count, v.client.HasKine()}, nil
}

// request bypasses clientv3.KV, which cannot bound the size of one response.
func (v *etcdView) request(ctx context.Context, q query) (*etcdserverpb.RangeResponse, error) {
	// A member that is cut off from its leader then refuses at once, and the
	// client moves on to the next.
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), v.timeout)
	defer cancel()
	size := maxPageBytes
	if q.limit == 1 {
		size = math.MaxInt32
	}
	resp, err := clientv3.RetryKVClient(v.cluster).Range(ctx, &etcdserverpb.RangeRequest{
		Key: []byte(q.from), RangeEnd: []byte(q.to), Limit: q.limit, KeysOnly: q.keysOnly, Revision: v.revision(),
	}, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(size), grpc.ForceCodecV2(pageCodec{encoding.GetCodecV2(proto.Name)}))
	if status.Code(err) == codes.DeadlineExceeded {
		// The server can notice the deadline a moment before ctx does.
		return nil, context.DeadlineExceeded
	}
	return resp, clientv3.ContextError(ctx, err)
}
