package testenv

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// OnEachStore runs a test on etcd and on kine, side by side. Either compacts all that it is asked to.
func OnEachStore(t *testing.T, test func(*testing.T, *Etcd)) {
	for name, opts := range map[string]EtcdOptions{"etcd": {}, "kine": {Kine: true, Flags: []string{"--compact-min-retain=0"}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, StartEtcd(t, opts))
		})
	}
}

// IsKine reports whether the cluster is kine.
func (e *Etcd) IsKine() bool { return e.opts.Kine }

// SQLite returns the path of kine's database.
func (e *Etcd) SQLite() string { return e.Members[0].DataDir + ".db" }

func (m *EtcdMember) kineCommand() *exec.Cmd {
	e := m.cluster
	const asK3s = "?_journal_mode=WAL&_busy_timeout=30000&_synchronous=NORMAL&_txlock=immediate"
	args := []string{
		"--listen-address=" + strings.Replace(m.Endpoint, "unixs:", "unix:", 1), "--metrics-bind-address=0",
		"--endpoint=" + cmp.Or(e.opts.Database, "sqlite://"+e.SQLite()+asK3s),
	}
	if c := e.config; e.opts.TLS {
		args = append(args, "--trusted-ca-file="+c.CAFile, "--server-cert-file="+c.CertFile, "--server-key-file="+c.KeyFile)
	}
	cmd := exec.Command(Tool(e.t, "kine"), append(args, e.opts.Flags...)...)
	cmd.Dir = filepath.Dir(m.DataDir)
	return cmd
}
