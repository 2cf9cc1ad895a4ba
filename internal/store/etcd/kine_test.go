package etcd_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestTellingKineFromEtcd(t *testing.T) {
	for name, opts := range map[string]testenv.EtcdOptions{
		"etcd": {}, "kine": {Kine: true}, "a socket": {Kine: true, Socket: true}, "a socket with TLS": {Kine: true, Socket: true, TLS: true},
	} {
		t.Run(name, func(t *testing.T) {
			client := testenv.StartEtcd(t, opts).Dial()
			kine, err := client.IsKine(t.Context(), client.Main())
			fx.Must(t, err)
			fx.Equal(t, "kine", kine, opts.Kine)
			member := client.Members(t.Context(), client.Main())[0]
			fx.Must(t, member.Err)
			fx.Equal(t, "has no quota", member.Quota < 0, opts.Kine)
			for size, want := range map[int]bool{1 << 20: true, 3 << 20: false} {
				fits, err := client.Accepts(t.Context(), "secrets", size)
				fx.Must(t, err)
				fx.Equal(t, "fits", fits, want)
			}
		})
	}
}

// oldKine passes requests on to a real kine, with the fault of one before 0.16.3:
// it takes the end of every range for that of a directory.
type oldKine struct {
	etcdserverpb.UnimplementedKVServer
	etcdserverpb.UnimplementedClusterServer
	conn     *grpc.ClientConn
	upgraded atomic.Bool
}

func (k *oldKine) MemberList(ctx context.Context, req *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	return etcdserverpb.NewClusterClient(k.conn).MemberList(ctx, req)
}

func (k *oldKine) Range(ctx context.Context, req *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	resp, err := etcdserverpb.NewKVClient(k.conn).Range(ctx, req)
	if err == nil && !k.upgraded.Load() && len(req.RangeEnd) > 0 && !strings.HasSuffix(string(req.RangeEnd), "0") {
		resp.Kvs, resp.Count = nil, 0
	}
	return resp, err
}

func TestAnOldKineIsRefusedUntilItIsUpgraded(t *testing.T) {
	old := &oldKine{conn: testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true}).Client.ActiveConnection()}
	listener, err := net.Listen("tcp", testenv.Addr(t))
	fx.Must(t, err)
	server := grpc.NewServer()
	etcdserverpb.RegisterKVServer(server, old)
	etcdserverpb.RegisterClusterServer(server, old)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	client := dial(t, etcd.Config{Servers: []string{listener.Addr().String()}})
	_, readErr := client.HasAny(t.Context(), "secrets")
	_, writeErr := client.Main().Put(t.Context(), "/keyturn/x", "")
	for _, err := range []error{readErr, writeErr, client.Members(t.Context(), client.Main())[0].Err} {
		if !errors.Is(err, etcd.ErrOldKine) {
			t.Errorf("got %v, want the refusal", err)
		}
	}
	old.upgraded.Store(true)
	_, err = client.HasAny(t.Context(), "secrets")
	fx.Must(t, err)
}
