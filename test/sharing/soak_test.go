//go:build soak

package sharing

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// start brings the machines in sync, with source given to the first alone.
func start(t *testing.T, source string, machines []*rig.Machine) *rig.Traffic {
	machines[0].Deliver(source)
	var servers []*testenv.APIServer
	for _, m := range machines {
		m.StartDaemon()
		m.Await("a published file", func(s status.Status) bool { return s.PublishedHash != "" })
		m.API.Start()
		servers = append(servers, m.API)
	}
	return rig.StartTraffic(t, servers...)
}

// patiently is for what takes several of the API servers' polls.
func patiently(t *testing.T, what string, m *rig.Machine, done func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		t.Fatalf("waiting for %s:\n%s", what, m.Expect(0, "status"))
	}
}

func lastRotation(m *rig.Machine) time.Time {
	if s, err := m.Status(); err == nil && s.Schedule != nil {
		return s.Schedule.Last
	}
	return time.Time{}
}

func stored(etcd *testenv.Etcd) string {
	return string(etcd.Get("/registry/secrets/default/traffic-0"))
}

func TestOneRotateTurnsTheKeyEverywhere(t *testing.T) {
	t.Parallel()
	etcd, secret := testenv.StartEtcd(t, testenv.EtcdOptions{}), newSecret(t)
	all := newMachines(t, etcd, 3, "--share-secret", secret)
	traffic := start(t, aescbc("key1"), all)
	for _, m := range all {
		patiently(t, "InSync", m, func() bool { return rig.InSync(m) })
	}
	copied := copyDisk(t, all[1], secret)

	rotate := testenv.Start(t, testenv.Keyturn(t), "rotate", "--keep=0", "--state-dir", all[2].StateDir)
	patiently(t, "the rotation", all[2], rotate.Exited)
	t.Log(rotate.Output(), all[0].Expect(0, "status"), all[0].Expect(0, "share"))
	fx.Equal(t, "exit status", rotate.Wait(), 0)
	fx.Equal(t, "whether it asks for a copy", strings.Contains(rotate.Output(), "Copy "), false)
	traffic.Finish()

	source, key := all[2].SourceText(), all[2].PublishedKeys("secrets")
	fx.Contains(t, key, "aescbc/key2")
	for _, m := range all {
		fx.Equal(t, "whether "+m.Name+" has published the source", m.PublishedText() == source, true)
	}
	fx.Contains(t, stored(etcd), strings.TrimPrefix(key, "aescbc/"))
	noKeyInEtcd(t, etcd, source+aescbc("key1"))
	learnsNothing(t, copied, etcd, secretField.FindStringSubmatch(source)[1])
}

func TestScheduledRotationsOutliveTheirDaemons(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	all := newMachines(t, etcd, 2, "--share-secret", newSecret(t), "--rotate-every=1m", "--rotate-keep=0")
	traffic := start(t, aescbc("key1"), all)
	var last time.Time
	for round := 1; round <= 3; round++ {
		name := fmt.Sprint("name: key", round+1)
		minter := -1
		patiently(t, "a new key", all[0], func() bool {
			minter = slices.IndexFunc(all, func(m *rig.Machine) bool { return strings.Contains(strings.ReplaceAll(m.SourceText(), `"`, ""), name) })
			return minter >= 0
		})
		fx.Equal(t, "whether the last rotation ended a minute ago", time.Since(last) >= time.Minute, true)
		switch round {
		case 1:
			if generations := summary(t, all[minter]).Generations; len(generations) > 1 {
				minter = slices.IndexFunc(all, func(m *rig.Machine) bool { return m.Name == generations[1].Member })
			}
			all[minter].Daemon.Kill()
			time.Sleep(20 * time.Second) // in which the other must not make a key of its own
			all[minter].StartDaemon()
		case 2:
			traffic.Paused(func() {
				for _, m := range all {
					m.Daemon.Kill()
					m.API.Kill()
				}
				etcd.Kill()
				etcd.Start()
				for _, m := range all {
					m.StartDaemon()
					m.API.Start()
				}
			})
		}
		patiently(t, "the rotation's end", all[0], func() bool { return lastRotation(all[0]).After(last) })
		last = lastRotation(all[0])
		t.Log(all[0].Expect(0, "status"))
		fx.Equal(t, "generations", len(summary(t, all[0]).Generations), round+1)
		fx.Contains(t, stored(etcd), fmt.Sprint(":key", round+1))
	}
	traffic.Finish()
}

func TestAScheduleUnderAKMS(t *testing.T) {
	t.Parallel()
	etcd, plugin, dir := testenv.StartEtcd(t, testenv.EtcdOptions{}), fx.Plugin(t), t.TempDir()
	plugin.SetKeyID("first")
	all := newMachines(t, etcd, 1, "--rotate-every=1m")
	m := all[0]
	traffic := start(t, fx.File(fx.KMS("v2", "vault", plugin, 3*time.Second)), all)
	awaitWarning(m, "no turnKey hook")
	patiently(t, "Fresh to be false", m, func() bool { s, _ := m.Status(); return fresh(s) == "False" })

	// The hook turns the key, and fails even so.
	hooks := testenv.WriteFile(t, "hooks.yaml", fmt.Sprintf(
		`{version: 1, turnKey: {exec: {command: [sh, -c, 'echo "$KEYTURN_HOOK_PROMOTED" >> "$0/turned"; false', %q]}}}`, dir))
	m.Daemon.Stop()
	m.Flags = append(m.Flags, "--hooks", hooks)
	m.StartDaemon()
	m.Await("the hook's failure", func(s status.Status) bool { return strings.Contains(s.Schedule.HeldBy, "a hook has failed") })
	turned := func() string { data, _ := os.ReadFile(filepath.Join(dir, "turned")); return string(data) }
	time.Sleep(15 * time.Second) // a plugin takes a while to notice
	fx.Equal(t, "last rotation, with the key ID unchanged", lastRotation(m), time.Time{})
	plugin.SetKeyID("second")
	patiently(t, "the rotation's end", m, func() bool { return !lastRotation(m).IsZero() })
	fx.Contains(t, stored(etcd), "second")

	t.Log("a key that has just been turned is not turned again")
	last := lastRotation(m)
	plugin.SetKeyID("third")
	patiently(t, "the next rotation's end", m, func() bool { return lastRotation(m).After(last) })
	fx.Contains(t, stored(etcd), "third")
	fx.Equal(t, "runs of the hook", turned(), "kms-v2/vault\n")
	m.Await("Fresh", func(s status.Status) bool { return fresh(s) == "True" })
	traffic.Finish()
}
