package etcd

import (
	"context"
	"errors"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// Cluster is the connection to one etcd: the main one, or that of an override.
type Cluster = clientv3.Client

// HasAny reports whether any object of a resource is stored.
func (c *Client) HasAny(ctx context.Context, name string) (bool, error) {
	dir, _ := resource.Dir(name)
	resp, err := c.For(name).Get(ctx, c.prefix+dir, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return false, err
	}
	return resp.Count > 0, nil
}

// Stored returns the value at an object's whole etcd path, or nil if there is none.
func (c *Client) Stored(ctx context.Context, name, path string) ([]byte, error) {
	resp, err := c.For(name).Get(ctx, path)
	if err != nil || len(resp.Kvs) == 0 {
		return nil, err
	}
	return resp.Kvs[0].Value, nil
}

// Accepts reports whether the etcd of a resource takes a write of this many
// bytes. etcd does not show its --max-request-bytes, so this sends a write of
// that size under a condition that never holds. Nothing is stored.
func (c *Client) Accepts(ctx context.Context, name string, size int) (bool, error) {
	const key = "/keyturn/size"
	never := clientv3.Compare(clientv3.ModRevision(key), "=", -1)
	_, err := c.For(name).Txn(ctx).If(never).Then(clientv3.OpPut(key, strings.Repeat("\x00", size))).Else(clientv3.OpGet(key)).Commit()
	switch {
	case errors.Is(err, rpctypes.ErrRequestTooLarge), status.Code(err) == codes.ResourceExhausted:
		return false, nil
	case errors.Is(err, rpctypes.ErrPermissionDenied): // the size is checked first
		return true, nil
	}
	return err == nil, err
}
