// Package e2e runs the keyturn binary against real etcd and kube-apiserver.
package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// aescbc returns a config that gives Secrets these keys, and no identity.
func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

// regenerated is a config with another secret under a key's name.
func regenerated(config, name string) string {
	return strings.ReplaceAll(config, fx.Secret(name), fx.Secret(name+"-again"))
}

// running returns a machine whose API server and daemon are in sync on source.
func running(t *testing.T, opts testenv.APIServerOptions, source string, flags ...string) *rig.Machine {
	t.Helper()
	m := rig.NewMachine(t, "cp1")
	m.Flags = flags
	m.WithAPIServer(opts).Deliver(source)
	m.StartDaemon()
	testenv.Eventually(t, func() error { _, err := os.Stat(m.Published); return err })
	m.API.Start()
	m.AwaitInSync()
	return m
}

func converge(traffic *rig.Traffic, machines ...*rig.Machine) {
	rig.Hurry(traffic, machines, rig.InSync)
}

// storedAs checks how etcd holds a Secret in the default namespace.
func storedAs(t *testing.T, m *rig.Machine, name, prefix string) {
	t.Helper()
	fx.Must(t, hasPrefix(m.API.Etcd.Get("/registry/secrets/default/"+name), prefix))
}

func readable(t *testing.T, m *rig.Machine, name, want string) {
	t.Helper()
	got, err := m.API.GetSecret("default", name)
	fx.Must(t, err)
	fx.Equal(t, "Secret "+name, got, want)
}

func get(t *testing.T, m *rig.Machine, path string, wantCode int) string {
	t.Helper()
	code, body, err := m.Get(path)
	fx.Must(t, err)
	fx.Equal(t, "status of "+path+" with body "+body, code, wantCode)
	return body
}

func hasPrefix(value []byte, prefix string) error {
	if !strings.HasPrefix(string(value), prefix) {
		return fmt.Errorf("etcd holds %.30q, want prefix %q", value, prefix)
	}
	return nil
}
