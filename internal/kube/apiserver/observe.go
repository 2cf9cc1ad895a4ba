package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"
)

const (
	observeTimeout = 30 * time.Second
	leaseHook      = "poststarthook/start-kube-apiserver-identity-lease-controller"
	reloadHook     = "poststarthook/start-encryption-provider-config-automatic-reload"
)

// Observation is what one kube-apiserver process shows of its encryption config.
type Observation struct {
	// Version is as in "v1.34.3".
	Version string
	// ReportsHash is true from 1.34. An empty Hash then means no config.
	ReportsHash bool
	// Hash is that of the config in use.
	Hash string
	// Encrypts is whether the server has an encryption config, even one that
	// only lists identity. Before 1.34, a server that does not reload its config
	// shows this only once it has read or written an object that it covers.
	Encrypts bool
	// AutoReload is whether the server polls the file.
	AutoReload bool
	// Started can be up to a second early.
	Started time.Time
	// Reloads and Failures count since Started. The server retries a file that
	// it rejects, so one bad file is many Failures.
	Reloads, Failures int64
	// IDHash is the apiserver_id_hash label, if any metric shows it.
	IDHash string
	// NoLease means that the server's identity Lease is switched off.
	NoLease bool
	// EtcdOverrides counts the different sets of servers in its
	// --etcd-servers-overrides. Older servers do not show them.
	EtcdOverrides int
}

// Observe asks the server what it has loaded. It works on a server that is not
// ready. The error wraps ErrDown if nothing is listening.
//
// The credentials need "get" on the non-resource URLs /livez and /metrics.
func (c *Client) Observe(ctx context.Context) (Observation, error) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	o, err := c.observeOnce(ctx)
	if errors.Is(err, errReconnected) { // on a busy machine, net/http itself may give a connection up
		return c.observeOnce(ctx)
	}
	return o, err
}

var errReconnected = errors.New("it closed the connection between two requests")

// observeOnce gets both answers over one new connection, and so from the one process that is listening now.
func (c *Client) observeOnce(ctx context.Context) (Observation, error) {
	var dialed atomic.Bool
	transport := c.transport.Clone()
	transport.MaxConnsPerHost = 1
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, errReconnected
		}
		return c.transport.DialContext(ctx, network, addr)
	}
	defer transport.CloseIdleConnections()
	client, err := c.authenticated(transport)
	if err != nil {
		return Observation{}, err
	}

	// The etcd check would only hold up the answer while etcd is out.
	checks, err := c.checks(ctx, client, "/livez?verbose&exclude=etcd")
	if err != nil {
		return Observation{}, err
	}
	resp, err := c.do(ctx, client, Request{Path: "/metrics", Accept: "text/plain"})
	if err != nil {
		return Observation{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	o, err := parseMetrics(resp.Body)
	if err != nil {
		return Observation{}, fmt.Errorf("reading %s/metrics: %w", c.URL(), err)
	}
	_, o.AutoReload = checks[reloadHook]
	_, hasLease := checks[leaseHook]
	o.NoLease = !hasLease
	for name := range checks {
		if strings.HasPrefix(name, "etcd-override-") {
			o.EtcdOverrides++
		}
	}
	o.Encrypts = o.Encrypts || o.AutoReload
	return o, nil
}
