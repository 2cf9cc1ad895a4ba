//go:build soak

package kine

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// startPostgres returns the URL of a database on loopback, and a way to query it.
func startPostgres(t *testing.T) (url string, query func(sql string) string) {
	const nobody = 65534
	dir := testenv.SocketDir(t) // which, unlike t.TempDir, has no parent that is closed to others
	server, err := filepath.EvalSymlinks(testenv.Tool(t, "postgres"))
	fx.Must(t, err)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(server), name), args...)
		cmd.Dir, cmd.Env = dir, []string{"LC_ALL=C.UTF-8"}
		if os.Geteuid() == 0 {
			fx.Must(t, os.Chown(dir, nobody, nobody))
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return cmd
	}
	fx.Equal(t, "exit status of initdb", testenv.StartCommand(t, command("initdb", "-D", "data", "-U", "kine", "--auth=trust", "--no-sync")).Wait(), 0)
	addr := testenv.Addr(t)
	host, port, _ := net.SplitHostPort(addr)
	process := testenv.StartCommand(t, command("postgres", "-D", "data", "-h", host, "-p", port, "-k", dir, "-F"))
	t.Cleanup(func() {
		process.Signal(syscall.SIGQUIT) // so that it ends its children too
		process.Wait()
	})
	url = "postgres://kine@" + addr + "/postgres?sslmode=disable"
	testenv.Eventually(t, func() error { return command("psql", url, "-c", "SELECT 1").Run() })
	return url, func(sql string) string {
		out, err := command("psql", url, "-Atc", sql).CombinedOutput()
		if err != nil {
			t.Fatalf("psql: %v\n%s", err, out)
		}
		return strings.TrimSpace(string(out))
	}
}

func TestTwoMembersOnPostgreSQL(t *testing.T) {
	t.Parallel()
	url, query := startPostgres(t)
	secret := testenv.WriteFile(t, "sa.key", rand.Text()+rand.Text())
	var all []*rig.Machine
	var servers []*testenv.APIServer
	for _, name := range []string{"cp1", "cp2"} {
		// As with k3s, each machine has a kine of its own, which compacts by its own timer.
		store := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true, Socket: true, Database: url, Flags: []string{"--compact-interval=10s"}})
		m := rig.NewMachine(t, name)
		m.Unasked, m.Flags = true, []string{"--share-secret", secret, "--rotate-every=1m", "--rotate-keep=0"}
		m.WithAPIServer(testenv.APIServerOptions{Etcd: store, Hostname: name})
		m.Seed(fx.File(fx.Identity, fx.Static("aescbc", "key1")))
		m.API.Start()
		all, servers = append(all, m), append(servers, m.API)
	}
	for i := range 200 {
		fx.Must(t, all[0].API.PutSecret("default", testenv.SecretName(i), value))
	}
	traffic := rig.StartTraffic(t, servers...)
	patiently := func(what string, done func() bool) {
		t.Helper()
		if wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
			t.Fatalf("waiting for %s:\n%s", what, all[0].Expect(0, "status"))
		}
		t.Log(time.Now().Format(time.TimeOnly), what)
	}
	for _, m := range all {
		m.StartDaemon()
		m.AwaitInSync()
	}
	all[0].Deliver(aescbc("key1"))

	var last time.Time
	for _, key := range []string{"key2", "key3"} {
		minter := -1
		patiently("the new key "+key, func() bool {
			minter = slices.IndexFunc(all, func(m *rig.Machine) bool {
				return strings.Contains(strings.ReplaceAll(m.SourceText(), `"`, ""), "name: "+key)
			})
			return minter >= 0
		})
		if key == "key3" { // this time, once it is the write key
			patiently("its first write", func() bool { return strings.HasPrefix(all[minter].PublishedKeys("secrets"), "aescbc/key3") })
		}
		all[minter].Daemon.Kill()
		time.Sleep(20 * time.Second)
		all[minter].StartDaemon()
		patiently("the rotation's end", func() bool {
			s, err := all[0].Status()
			if err != nil || s.Schedule == nil || !s.Schedule.Last.After(last) {
				return false
			}
			last = s.Schedule.Last
			return true
		})
		fx.Contains(t, string(all[1].API.Etcd.Get("/registry/secrets/default/traffic-0")), ":"+key)
	}
	traffic.Finish()
	for _, m := range all {
		m.AwaitCondition(status.Encrypted, status.True)
	}
	rows := fmt.Sprintf("SELECT count(*) FROM kine WHERE position('%[1]s' IN value) > 0 OR position('%[1]s' IN old_value) > 0", value)
	fx.Equal(t, "rows with a value in the clear", query(rows), "0")
}
