// Package sharing runs daemons that share one source and rotate on a schedule,
// on a real etcd. The scenarios that need three API servers or wait on their
// polls are behind the build tag "soak".
package sharing

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

func newSecret(t *testing.T) string { return testenv.WriteFile(t, "sa.key", rand.Text()+rand.Text()) }

// keepHistory leaves every revision in etcd, as its backups would.
var keepHistory = []string{"--etcd-compaction-interval=0"}

// newMachines starts nothing.
func newMachines(t *testing.T, etcd *testenv.Etcd, n int, flags ...string) []*rig.Machine {
	var machines []*rig.Machine
	for i := range n {
		m := rig.NewMachine(t, fmt.Sprint("cp", i+1))
		m.Flags = flags
		machines = append(machines, m.WithAPIServer(testenv.APIServerOptions{Etcd: etcd, Hostname: m.Name, Flags: keepHistory}))
	}
	return machines
}

func summary(t *testing.T, m *rig.Machine) (s share.Summary) {
	t.Helper()
	fx.Must(t, json.Unmarshal([]byte(m.Expect(0, "share", "-o", "json")), &s))
	return s
}

// awaitGeneration waits until each machine has this source, and shows that it is this generation.
func awaitGeneration(number int64, source string, machines ...*rig.Machine) {
	for _, m := range machines {
		m.Await(fmt.Sprint("generation ", number), func(s status.Status) bool {
			return m.SourceText() == source && row(s, m.Name).Generation == number
		})
	}
}

func row(s status.Status, name string) status.Member {
	for _, m := range s.Members {
		if m.Name == name {
			return m
		}
	}
	return status.Member{}
}

func awaitWarning(m *rig.Machine, want string) {
	m.Await("the warning "+want, func(s status.Status) bool { return strings.Contains(strings.Join(s.Warnings, "\n"), want) })
}

func awaitPublished(m *rig.Machine, keys string) {
	m.Await("the keys "+keys, func(status.Status) bool { return m.PublishedKeys("secrets") == keys })
}

func metrics(t *testing.T, m *rig.Machine) string {
	_, page, err := m.Get("/metrics")
	fx.Must(t, err)
	return page
}

func fresh(s status.Status) string {
	for _, c := range s.Conditions {
		if c.Type == status.Fresh {
			return string(c.Status)
		}
	}
	return ""
}
