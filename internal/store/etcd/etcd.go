// Package etcd connects to the etcd clusters behind a kube-apiserver, given
// that server's own --etcd-* flags. A cluster may also be kine.
package etcd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// DefaultPrefix is kube-apiserver's default --etcd-prefix.
const DefaultPrefix = "/registry"

// window is how many bytes etcd may send ahead.
const window = 16 << 20

// Config mirrors kube-apiserver's --etcd-* flags.
type Config struct {
	// Servers are the members of the main cluster. At least one is required.
	Servers []string
	// Overrides move resources to other clusters: "group/resource#url;url".
	Overrides []string
	// CAFile verifies the servers; empty means the system's roots. CertFile
	// and KeyFile are the client's certificate, read anew for each connection.
	CAFile, CertFile, KeyFile string
	// Prefix is where the API server keeps objects. Empty means DefaultPrefix.
	Prefix string
}

// Client holds a connection to the main cluster and to each override.
type Client struct {
	prefix    string
	main      *clientv3.Client
	overrides map[string]*clientv3.Client // by resource
	clusters  map[string]*clientv3.Client // by server list
	dialects  map[*clientv3.Client]*dialect
	tls       *tls.Config

	mu     sync.Mutex
	quotas map[string]knownQuota // by endpoint
}

// Dial checks cfg and prepares its connections. It does not wait for a server,
// so an error is always a fault in cfg. Calls on the clients wait for a
// connection for as long as their context allows.
func Dial(cfg Config) (*Client, error) {
	if err := checkServers(cfg.Servers); err != nil {
		return nil, fmt.Errorf("--etcd-servers: %w", err)
	}
	overrides, err := parseOverrides(cfg.Overrides)
	if err != nil {
		return nil, fmt.Errorf("--etcd-servers-overrides: %w", err)
	}
	tlsConfig, err := cfg.tls()
	if err != nil {
		return nil, err
	}
	c := &Client{
		prefix:    CleanPrefix(cfg.Prefix),
		overrides: map[string]*clientv3.Client{},
		clusters:  map[string]*clientv3.Client{},
		dialects:  map[*clientv3.Client]*dialect{},
		tls:       tlsConfig,
		quotas:    map[string]knownQuota{},
	}
	if c.main, err = c.connect(cfg.Servers, tlsConfig); err != nil {
		return nil, err
	}
	for resource, servers := range overrides {
		if c.overrides[resource], err = c.connect(servers, tlsConfig); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

func (c *Client) connect(servers []string, tlsConfig *tls.Config) (*clientv3.Client, error) {
	id := strings.Join(slices.Sorted(slices.Values(servers)), ",")
	if client, ok := c.clusters[id]; ok {
		return client, nil
	}
	// gRPC's default back-off grows to two minutes, which would leave a daemon
	// waiting long after etcd has come back.
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = 100*time.Millisecond, 2*time.Second
	d := &dialect{}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            servers,
		TLS:                  tlsConfig,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 10 * time.Second,
		Logger:               zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
			grpc.WithChainUnaryInterceptor(explainTimeout, d.intercept),
			// gRPC starts with a window of 64 KiB, and takes many round trips to open it for a page.
			grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window), grpc.WithReadBufferSize(256 << 10),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("etcd at %s: %w", id, err)
	}
	c.clusters[id], c.dialects[client] = client, d
	return client, nil
}

// CleanPrefix returns what every key of an API server with this --etcd-prefix
// starts with, both slashes included: "/registry/".
func CleanPrefix(prefix string) string {
	if prefix == "" {
		prefix = DefaultPrefix
	}
	return strings.TrimSuffix(path.Join("/", prefix), "/") + "/"
}

// Prefix returns the API server's prefix in the form of CleanPrefix.
func (c *Client) Prefix() string { return c.prefix }

// Main returns the cluster named by Config.Servers.
func (c *Client) Main() *clientv3.Client { return c.main }

// For returns the cluster that holds a resource. As in kube-apiserver, an
// override for the resource comes before one for its whole group.
func (c *Client) For(resource string) *clientv3.Client {
	group := schema.GroupResource{Group: schema.ParseGroupResource(resource).Group, Resource: "*"}
	return cmp.Or(c.overrides[resource], c.overrides[group.String()], c.main)
}

// MovedTo returns the resources that overrides move to a cluster other than the main
// one, as a config spells them.
func (c *Client) MovedTo(cluster *Cluster) (patterns []string) {
	for resource, to := range c.overrides {
		if resource == "*" {
			resource = "*." // the core group
		}
		if to == cluster && to != c.main {
			patterns = append(patterns, resource)
		}
	}
	return patterns
}

// All returns each cluster once, the main one first.
func (c *Client) All() []*clientv3.Client {
	all := []*clientv3.Client{c.main}
	for _, id := range slices.Sorted(maps.Keys(c.clusters)) {
		if client := c.clusters[id]; client != c.main {
			all = append(all, client)
		}
	}
	return all
}

// Close ends every connection.
func (c *Client) Close() error {
	var errs []error
	for _, client := range c.clusters {
		errs = append(errs, client.Close())
	}
	return errors.Join(errs...)
}
