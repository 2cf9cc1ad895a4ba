package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// EtcdOptions configures StartEtcd. The zero value is one plain HTTP member.
type EtcdOptions struct {
	// Version is "3.4", which only the benchmarks fetch, or empty for the current one.
	Version string
	// TLS serves HTTPS and requires a client certificate.
	TLS bool
	// Members is the size of the cluster; 0 means 1.
	Members int
	// Quota is the database's limit in bytes; 0 means etcd's default.
	Quota int64
	// Fsync makes writes durable, and as slow as in production. Without it the
	// data still outlives a killed process.
	Fsync bool
	// Flags are added to each member's command line.
	Flags []string
	// Kine runs kine in place of etcd, on SQLite or else on the Database with this URL.
	Kine     bool
	Database string
	// Socket has kine listen on a unix socket, whose name is in the certificate.
	Socket bool
}

// Etcd is a running etcd cluster.
type Etcd struct {
	Endpoints []string
	Client    *clientv3.Client
	Members   []*EtcdMember

	t      T
	opts   EtcdOptions
	config etcd.Config
	ca     *CA
	// serviceAccountKey is shared by the API servers of this cluster.
	serviceAccountKey string
}

// EtcdMember is one server of a cluster.
type EtcdMember struct {
	Endpoint, DataDir string
	// Process is the member's latest run.
	Process *Process

	cluster       *Etcd
	name, peerURL string
}

// StartEtcd starts a cluster and waits until it serves reads.
func StartEtcd(t T, opts EtcdOptions) *Etcd {
	t.Helper()
	e := &Etcd{t: t, opts: opts}
	_, e.serviceAccountKey = newKey(t)
	scheme := "http://"
	if opts.TLS {
		scheme = "https://"
		ca := NewCA(t)
		e.ca = ca
		e.config.CAFile = ca.CertFile
		e.config.CertFile, e.config.KeyFile = ca.Issue("etcd")
	}
	for i := range max(opts.Members, 1) {
		m := &EtcdMember{
			Endpoint: scheme + Addr(t),
			DataDir:  filepath.Join(t.TempDir(), "data"),
			cluster:  e,
			name:     fmt.Sprint("etcd", i),
			peerURL:  "http://" + Addr(t),
		}
		if opts.Socket {
			m.Endpoint = strings.Replace(scheme, "http", "unix", 1) + filepath.Join(SocketDir(t), "localhost")
		}
		e.Members, e.Endpoints = append(e.Members, m), append(e.Endpoints, m.Endpoint)
	}
	e.config.Servers = e.Endpoints
	e.Client = e.Dial().Main()
	e.Start()
	return e
}

// Config returns what it takes to connect to the cluster.
func (e *Etcd) Config() etcd.Config { return e.config }

// Dial returns a new client, which is closed when the test ends.
func (e *Etcd) Dial() *etcd.Client {
	e.t.Helper()
	client, err := etcd.Dial(e.config)
	must(e.t, err)
	e.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Flags returns the --etcd-* flags that point keyturn or kube-apiserver here.
func (e *Etcd) Flags() []string {
	flags := []string{"--etcd-servers=" + strings.Join(e.Endpoints, ",")}
	if c := e.config; e.opts.TLS {
		flags = append(flags, "--etcd-cafile="+c.CAFile, "--etcd-certfile="+c.CertFile, "--etcd-keyfile="+c.KeyFile)
	}
	return flags
}

// Start starts every member that is down, and waits until all serve reads.
func (e *Etcd) Start() {
	e.t.Helper()
	for _, m := range e.Members {
		m.Start()
	}
	for _, m := range e.Members {
		must(e.t, m.Process.await(m.ready))
	}
}

// Stop shuts every member down.
func (e *Etcd) Stop() {
	for _, m := range e.Members {
		m.Stop()
	}
}

// Kill ends every member with SIGKILL.
func (e *Etcd) Kill() {
	for _, m := range e.Members {
		m.Kill()
	}
}

// Compact discards every revision but the current one.
func (e *Etcd) Compact() {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	// A write first, because etcd refuses to compact one revision twice.
	put, err := e.Client.Put(ctx, "/testenv/compacted", "")
	must(e.t, err)
	_, err = e.Client.Compact(ctx, put.Header.Revision, clientv3.WithCompactPhysical())
	must(e.t, err)
}

// Restrict turns authentication on in a cluster with TLS. The user of its client
// certificate gets the role "etcd", which may use prefix alone. It returns root's client.
func (e *Etcd) Restrict(prefix string) *clientv3.Client {
	e.t.Helper()
	config := e.config
	config.CertFile, config.KeyFile = e.ca.Issue("root")
	client, err := etcd.Dial(config)
	must(e.t, err)
	e.t.Cleanup(func() { _ = client.Close() })
	root := client.Main()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for _, name := range []string{"root", "etcd"} {
		_, err = root.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true})
		must(e.t, err)
		_, err = root.RoleAdd(ctx, name)
		must(e.t, err)
		_, err = root.UserGrantRole(ctx, name, name)
		must(e.t, err)
	}
	_, err = root.RoleGrantPermission(ctx, "etcd", prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
	must(e.t, err)
	_, err = root.AuthEnable(ctx)
	must(e.t, err)
	return root
}

// Fill writes one key over and over, until the cluster raises the alarm NOSPACE.
func (e *Etcd) Fill() {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for {
		_, err := e.Client.Put(ctx, "/testenv/filler", strings.Repeat("x", 256<<10))
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return
		}
		must(e.t, err)
	}
}

// Reclaim does what "etcdctl compact", "defrag" and "alarm disarm" do.
func (e *Etcd) Reclaim() {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	status, err := e.Client.Status(ctx, e.Endpoints[0])
	must(e.t, err)
	if _, err := e.Client.Compact(ctx, status.Header.Revision, clientv3.WithCompactPhysical()); !errors.Is(err, rpctypes.ErrCompacted) {
		must(e.t, err)
	}
	for _, endpoint := range e.Endpoints {
		_, err = e.Client.Defragment(ctx, endpoint)
		must(e.t, err)
	}
	_, err = e.Client.AlarmDisarm(ctx, &clientv3.AlarmMember{})
	must(e.t, err)
}

// Snapshot saves a backup, as "etcdctl snapshot save" does.
func (e *Etcd) Snapshot(path string) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	stream, err := e.Client.SnapshotWithVersion(ctx)
	must(e.t, err)
	defer func() { _ = stream.Snapshot.Close() }()
	file, err := os.Create(path)
	must(e.t, err)
	_, err = io.Copy(file, stream.Snapshot)
	must(e.t, err)
	must(e.t, file.Close())
}

// Restore replaces the cluster by one made from a backup, on the same ports.
// The flags go to "etcdutl snapshot restore".
func (e *Etcd) Restore(path string, flags ...string) {
	e.t.Helper()
	e.Kill()
	for _, m := range e.Members {
		must(e.t, os.RemoveAll(m.DataDir))
		args := append(append([]string{"snapshot", "restore", path}, m.identity()...), flags...)
		if out, err := exec.Command(Tool(e.t, "etcdutl"), args...).CombinedOutput(); err != nil {
			e.t.Fatalf("etcdutl: %v\n%s", err, out)
		}
	}
	e.Start()
}

func (m *EtcdMember) identity() []string {
	var peers []string
	for _, peer := range m.cluster.Members {
		peers = append(peers, peer.name+"="+peer.peerURL)
	}
	return []string{
		"--name=" + m.name, "--data-dir=" + m.DataDir,
		"--initial-advertise-peer-urls=" + m.peerURL, "--initial-cluster=" + strings.Join(peers, ","),
	}
}

// Start starts the member if it is down. It does not wait, because a member
// cannot serve without a quorum: Etcd.Start does.
func (m *EtcdMember) Start() {
	e := m.cluster
	e.t.Helper()
	if m.Process != nil && !m.Process.Exited() {
		return
	}
	if e.opts.Kine {
		m.Process = start(e.t, "kine", m.kineCommand())
		return
	}
	args := append(m.identity(),
		"--listen-client-urls="+m.Endpoint, "--advertise-client-urls="+m.Endpoint, "--listen-peer-urls="+m.peerURL,
		"--log-level=warn", "--enable-grpc-gateway=false",
		fmt.Sprint("--unsafe-no-fsync=", !e.opts.Fsync), fmt.Sprint("--quota-backend-bytes=", e.opts.Quota))
	if len(e.Members) == 1 {
		// With nobody to lose an election to, it need not take a second.
		args = append(args, "--heartbeat-interval=40", "--election-timeout=200")
	}
	if c := e.config; e.opts.TLS {
		args = append(args, "--client-cert-auth", "--trusted-ca-file="+c.CAFile, "--cert-file="+c.CertFile, "--key-file="+c.KeyFile)
	}
	program := "etcd"
	if e.opts.Version != "" {
		program += "-" + e.opts.Version
	}
	m.Process = start(e.t, m.name, exec.Command(Tool(e.t, program), append(args, e.opts.Flags...)...))
}

// Stop shuts the member down.
func (m *EtcdMember) Stop() { m.Process.stopWithin(time.Second) }

// Kill ends the member with SIGKILL.
func (m *EtcdMember) Kill() { m.Process.Kill() }

func (m *EtcdMember) ready() error {
	config := m.cluster.config
	config.Servers = []string{m.Endpoint}
	client, err := etcd.Dial(config)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, err = client.Main().Get(ctx, "/")
	return err
}
