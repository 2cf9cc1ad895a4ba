// Package untidy tests keyturn on clusters that have run for years: an etcd near
// its quota, leftovers of removed APIs, and configs with a past. It also follows
// the hint of every reason. What takes servers of its own, or their polls, is
// behind the build tag "soak".
package untidy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

func everything(providers ...string) string { return fx.Header + fx.Block("*.*", providers...) }

func file(t *testing.T, content string) string { return testenv.WriteFile(t, "config.yaml", content) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return string(data)
}

// regenerated is a config with another secret under a key's name.
func regenerated(config, name string) string {
	return strings.ReplaceAll(config, fx.Secret(name), fx.Secret(name+"-again"))
}

// sealed returns a stored value that names an aescbc key.
func sealed(key string) []byte {
	return []byte("k8s:enc:aescbc:v1:" + key + ":" + strings.Repeat("0123456789abcdef", 2))
}

// adopting returns a machine whose API server ran source before the daemon came.
func adopting(t testenv.T, name string, opts testenv.APIServerOptions, source string, flags ...string) *rig.Machine {
	t.Helper()
	m := rig.NewMachine(t, name).WithAPIServer(opts)
	m.Flags = append(m.Flags, flags...)
	m.Seed(source)
	m.API.Start()
	m.StartDaemon()
	return m
}

// pair returns two members that are in sync on source.
func pair(t *testing.T, source string, flags ...string) (cp1, cp2 *rig.Machine) {
	t.Helper()
	store := testenv.StartEtcd(t, testenv.EtcdOptions{})
	cp1 = adopting(t, "cp1", testenv.APIServerOptions{Etcd: store, Hostname: "cp1"}, source, flags...)
	cp2 = adopting(t, "cp2", testenv.APIServerOptions{Etcd: store, Hostname: "cp2"}, source, flags...)
	for _, m := range []*rig.Machine{cp1, cp2} {
		m.Await("both members", func(s status.Status) bool { return s.Phase == status.InSync && len(s.Members) == 2 })
	}
	return cp1, cp2
}

// hurry restarts each API server that has a file to load, until done accepts
// every status. Unlike rig.Hurry, it has fresh patience after each restart.
func hurry(done func(status.Status) bool, machines ...*rig.Machine) {
	for restarted := true; restarted; {
		restarted = false
		runs := map[*rig.Machine]*testenv.Process{}
		for _, m := range machines {
			runs[m] = m.API.Process
		}
		rig.Hurry(nil, machines, func(m *rig.Machine) bool {
			restarted = restarted || m.API.Process != runs[m]
			s, err := m.Status()
			return restarted || (err == nil && s.SourceHash == m.SourceHash() && done(s))
		})
	}
}

func inSync(s status.Status) bool { return s.Phase == status.InSync }

func because(reason status.Reason) func(status.Status) bool {
	return func(s status.Status) bool { return s.Reason == reason }
}

func restartDaemon(m *rig.Machine, flags ...string) {
	m.Daemon.Stop()
	m.Flags = append(m.Flags, flags...)
	m.StartDaemon()
}

// rotate sees a rotation through, and returns what the command said.
func rotate(t *testing.T, m *rig.Machine, flags ...string) string {
	t.Helper()
	command := testenv.Start(t, testenv.Keyturn(t), append([]string{"rotate", "--state-dir", m.StateDir}, flags...)...)
	hurry(func(status.Status) bool { return command.Exited() }, m)
	fx.Equal(t, "exit status of rotate, which said "+command.Output(), command.Wait(), 0)
	return command.Output()
}

// quoted returns the arguments of the command in a hint that starts with these words.
func quoted(t *testing.T, hint, command string) []string {
	t.Helper()
	found := regexp.MustCompile(`"keyturn (` + command + `[^"]*)"`).FindStringSubmatch(hint)
	if found == nil {
		t.Fatalf("the hint has no \"keyturn %s\": %s", command, hint)
	}
	return strings.Fields(found[1])
}

// deleteHinted does what a hint's "etcdctl del" does.
func deleteHinted(t *testing.T, store *testenv.Etcd, hint string) {
	t.Helper()
	_, key, found := strings.Cut(hint, "etcdctl del ")
	resp, err := store.Client.Delete(t.Context(), key)
	if !found || err != nil || resp.Deleted != 1 {
		t.Fatalf("the hint deletes nothing (%v): %s", err, hint)
	}
}
