package e2e

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// standalone returns a daemon with no cluster that has published source.
func standalone(t *testing.T, source string, flags ...string) *rig.Machine {
	t.Helper()
	m := rig.NewMachine(t, "cp1")
	m.Flags = flags
	m.Deliver(source)
	m.StartDaemon()
	m.AwaitInSync()
	return m
}

func modeOf(t *testing.T, path string) os.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	fx.Must(t, err)
	return info.Mode().Perm()
}

func TestApprovals(t *testing.T) {
	t.Parallel()
	m := standalone(t, aescbc("old"))
	hash := m.Deliver(aescbc("new"))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.ApprovalNeeded).Hint, "--allow=drop-key")
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/new aescbc/old")
	fx.Contains(t, m.Expect(1, "approve", "0123456789ab", "--allow=drop-key"), "not the hash of the source")
	m.Expect(2, "approve", hash, "--allow=everything")
	m.Expect(0, "approve", hash, "--allow=plaintext")
	m.Await("an approval of something else", func(s status.Status) bool { return len(s.Approved) == 1 && s.Reason == status.ApprovalNeeded })
	m.Expect(0, "approve", hash[7:19], "--allow=drop-key")
	m.AwaitInSync()
	fx.Equal(t, "published file", m.PublishedText(), aescbc("new"))
	fx.Contains(t, m.Expect(0, "history"), "approved drop-key")

	t.Log("the same bytes, delivered again, would drop another key")
	m.Deliver(aescbc("newer", "new"))
	m.AwaitInSync()
	m.Deliver(aescbc("new"))
	fx.Contains(t, m.AwaitReason(status.Waiting, status.ApprovalNeeded).Hint, "--allow=old-key")
	m.Expect(0, "approve", hash, "--allow=old-key")
	m.Await("the next approval", func(s status.Status) bool {
		return s.Reason == status.ApprovalNeeded && strings.Contains(s.Message, "drops aescbc/newer")
	})

	t.Log("an archived name keeps its secret")
	m.Deliver(regenerated(aescbc("new", "newer", "old"), "old"))
	fx.Contains(t, m.AwaitReason(status.Refused, status.KeyNameReused).Message, "an archived key")

	dead := fx.Plugin(t)
	dead.Stop()
	hash = m.Deliver(fx.File(fx.Static("aescbc", "new", "newer"), fx.KMS("v2", "vault", dead, 100*time.Millisecond)))
	m.AwaitReason(status.Waiting, status.KMSUnhealthy)
	m.Expect(0, "approve", hash, "--allow=unhealthy-kms")
	m.AwaitInSync()
	fx.Contains(t, get(t, m, "/healthz?verbose", 500), "[-]kms-v2/vault failed")
	get(t, m, "/readyz", 200)
	fx.Must(t, dead.Restart())
	m.Await("the plugin's return", func(status.Status) bool { code, _, _ := m.Get("/healthz"); return code == 200 })
}

func TestThePublishedFileIsTended(t *testing.T) {
	t.Parallel()
	source := aescbc("key1")
	m := standalone(t, source)
	fx.Equal(t, "mode of a new file", modeOf(t, m.Published), 0o600)
	fx.Equal(t, "mode of the socket", modeOf(t, filepath.Join(m.StateDir, "control.sock")), 0o600)
	restored := func(warning string) {
		t.Helper()
		m.Await("the file to be restored", func(s status.Status) bool {
			return m.PublishedText() == source && strings.Contains(strings.Join(s.Warnings, "\n"), warning)
		})
	}
	fx.Must(t, os.Remove(m.Published))
	restored("deleted")
	fx.Must(t, os.WriteFile(m.Published, []byte("key: "+fx.Secret("scrap")), 0o600))
	restored("not a config")

	t.Log("someone else's keys count as in use, and ours come back even while the source is broken")
	m.Deliver("broken")
	m.AwaitReason(status.Refused, status.SourceInvalid)
	foreign := aescbc("theirs")
	fx.Must(t, os.WriteFile(m.Published+".new", []byte(foreign), 0o640))
	fx.Must(t, os.Chmod(m.Published+".new", 0o640))
	fx.Must(t, os.Rename(m.Published+".new", m.Published))
	m.Await("both keys", func(status.Status) bool { return m.PublishedKeys("secrets") == "aescbc/theirs aescbc/key1" })
	m.Deliver(source)
	fx.Contains(t, m.AwaitReason(status.Waiting, status.ApprovalNeeded).Message, "aescbc/theirs")
	fx.Equal(t, "published keys", m.PublishedKeys("secrets"), "aescbc/key1 aescbc/theirs")
	fx.Equal(t, "mode of an existing file", modeOf(t, m.Published), 0o640)

	out := filepath.Join(t.TempDir(), "out.yaml")
	fx.Contains(t, m.Expect(0, "history", config.Hash([]byte(foreign)), "--write", out), "foreign", "aescbc/theirs")
	written, err := os.ReadFile(out)
	fx.Must(t, err)
	fx.Equal(t, "exported file", string(written), foreign)
	fx.Equal(t, "mode of the exported file", modeOf(t, out), 0o600)
	fx.Contains(t, m.Expect(1, "history", config.Hash([]byte(source)), "--write", out), "not overwritten")
}

func TestRestartsAndSignals(t *testing.T) {
	t.Parallel()
	m := standalone(t, aescbc("key1"), "--logging-format=json")
	m.Daemon.Signal(syscall.SIGHUP)
	m.Await("the reload", func(status.Status) bool { return strings.Contains(m.Daemon.Output(), "Reloading on request") })

	other := rig.NewMachine(t, "cp2")
	for flag, value := range map[string]string{"--state-dir": m.StateDir, "--publish": m.Published} {
		_, stderr, exit := testenv.Run(t, append(other.RunArgs(), flag, value)...)
		fx.Equal(t, "exit status of a second daemon on one "+flag, exit, 1)
		fx.Contains(t, stderr, "another keyturn is using")
	}

	fx.Equal(t, "exit status on SIGTERM", m.Daemon.Stop(), 0)
	for line := range strings.Lines(m.Daemon.Output()) {
		fx.Equal(t, "JSON in the log line "+line, json.Valid([]byte(line)), true)
	}
	m.Expect(3, "status")
	m.Expect(3, "wait", "--for=published", "--timeout=1s")

	m.Deliver("resources: [")
	fx.Must(t, os.WriteFile(filepath.Join(m.StateDir, "state.json"), []byte("{\x00"), 0o600))
	fx.Must(t, os.Remove(m.Published))
	m.StartDaemon()
	s := m.AwaitReason(status.Refused, status.SourceInvalid)
	fx.Contains(t, strings.Join(s.Warnings, "\n"), "state.json was damaged")
	fx.Equal(t, "published file", m.PublishedText(), aescbc("key1"))
	get(t, m, "/readyz", 200)
	fx.Contains(t, m.Expect(1, "wait", "--for=published"), "refused", m.Source)
}

// kube-apiserver takes files that keyturn would refuse as an edit.
func TestAHazardousFileIsAdopted(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	hazardous := aescbc("key1") + fx.Block("secret", fx.Static("aescbc", "key1"))
	m.Seed(hazardous)
	m.StartDaemon()
	m.AwaitInSync()
	fx.Equal(t, "published file", m.PublishedText(), hazardous)
	m.Deliver(hazardous + "# edited\n")
	fx.Contains(t, m.AwaitReason(status.Refused, status.SourceInvalid).Hint, "secrets")
}

func TestHooks(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	hook := func(point, script string) string {
		command, err := json.Marshal([]string{"/bin/sh", "-c", `echo "$0 $KEYTURN_HOOK_STEP" >>"$1/log"; ` + script, point, dir})
		fx.Must(t, err)
		return point + ":\n- exec: {command: " + string(command) + "}\n"
	}
	file := testenv.WriteFile(t, "hooks.yaml", "version: 1\n"+hook("preSwap", `echo https://me:hunter2@pre; test ! -e "$1/veto"`)+hook("preRetire", "true")+
		hook("postSwap", "echo https://me:hunter2@post; false"))
	m := standalone(t, aescbc("old"), "--hooks", file)
	m.Await("postSwap's failure", func(s status.Status) bool {
		return strings.Contains(strings.Join(s.Warnings, "\n"), "a hook has failed")
	})

	fx.Must(t, os.WriteFile(filepath.Join(dir, "veto"), nil, 0o600))
	hash := m.Deliver(aescbc("new"))
	m.AwaitReason(status.Waiting, status.HookFailed)
	for _, route := range []string{"/status", "/metrics", "/healthz?verbose"} {
		fx.Equal(t, "a hook's output at "+route, strings.Contains(get(t, m, route, 200), "hunter2"), false)
	}
	fx.Contains(t, m.Expect(0, "status"), "hunter2@pre", "hunter2@post")
	fx.Equal(t, "published file", m.PublishedText(), aescbc("old"))
	fx.Must(t, os.Remove(filepath.Join(dir, "veto")))
	m.Daemon.Signal(syscall.SIGHUP)
	m.AwaitReason(status.Waiting, status.ApprovalNeeded)
	m.Expect(0, "approve", hash, "--allow=drop-key")
	m.Await("the last hook", func(status.Status) bool {
		return strings.Contains(get(t, m, "/metrics", 200), `keyturn_hook_runs_total{hook="postSwap",result="failure"} 3`)
	})
	log, err := os.ReadFile(filepath.Join(dir, "log"))
	fx.Must(t, err)
	ran := slices.DeleteFunc(strings.Split(string(log), "\n"), func(line string) bool { return !strings.HasSuffix(line, "retire") })
	fx.Equal(t, "hooks of the last step", strings.Join(ran, ", "), "preRetire retire, preSwap retire, postSwap retire")
}

func TestTheListenerHasLimits(t *testing.T) {
	t.Parallel()
	m := standalone(t, aescbc("key1"))
	var idle []net.Conn
	for range 1100 {
		conn, err := net.Dial("tcp", m.Addr)
		fx.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		idle = append(idle, conn)
	}
	fx.Equal(t, "/healthz", get(t, m, "/healthz", 200), "ok")
	for _, conn := range []net.Conn{idle[0], idle[len(idle)-1]} { // one makes room, and one times out
		fx.Must(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
		if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
			t.Fatal("an idle connection was never closed")
		}
	}
	for method, want := range map[string]int{http.MethodPost: http.StatusMethodNotAllowed, http.MethodGet: http.StatusRequestHeaderFieldsTooLarge} {
		req, err := http.NewRequestWithContext(t.Context(), method, "http://"+m.Addr+"/status", nil)
		fx.Must(t, err)
		if method == http.MethodGet {
			req.Header.Set("X-Padding", strings.Repeat("x", 30_000))
		}
		resp, err := http.DefaultClient.Do(req)
		fx.Must(t, err)
		fx.Must(t, resp.Body.Close())
		fx.Equal(t, method, resp.StatusCode, want)
	}
}

func TestSystemdIsTold(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(testenv.SocketDir(t), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	fx.Must(t, err)
	t.Cleanup(func() { _ = systemd.Close() })
	m := rig.NewMachine(t, "cp1")
	m.StateDir = filepath.Join(m.StateDir, strings.Repeat("long", 30)) // too long for a socket's address
	m.Deliver(aescbc("key1"))
	m.Daemon = testenv.Start(t, "/usr/bin/env", slices.Concat([]string{"NOTIFY_SOCKET=" + socket, "WATCHDOG_USEC=300000", testenv.Keyturn(t)}, m.RunArgs())...)
	await := func(word string) {
		t.Helper()
		fx.Must(t, systemd.SetDeadline(time.Now().Add(testenv.Patience)))
		for buf, n := make([]byte, 4096), 0; !strings.Contains(string(buf[:n]), word); {
			n, _, err = systemd.ReadFrom(buf)
			fx.Must(t, err)
		}
	}
	await("READY=1")
	fx.Equal(t, "published file when ready", m.PublishedText(), aescbc("key1"))
	await("WATCHDOG=1\nSTATUS=InSync")
	fx.Contains(t, m.Expect(0, "status"), "InSync")
	m.Daemon.Signal(syscall.SIGTERM)
	await("STOPPING=1")
	fx.Equal(t, "exit status", m.Daemon.Wait(), 0)
}
