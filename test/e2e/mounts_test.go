package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// startMounted starts the daemon in a mount namespace of its own, after a
// command that has path as $0.
func startMounted(t *testing.T, m *rig.Machine, mount, path string) {
	t.Helper()
	m.Daemon = testenv.Start(t, "unshare", slices.Concat(
		[]string{"--map-root-user", "--mount", "sh", "-c", mount + ` && exec "$@"`, path, testenv.Keyturn(t)}, m.RunArgs())...)
	m.AwaitInSync()
}

func TestAFullOrReadOnlyDiskLeavesThePublishedFileWhole(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	dir := filepath.Dir(m.Published)
	m.Deliver(aescbc("key1"))
	startMounted(t, m, `mount -t tmpfs -o size=64k none "$0"`, dir)
	m.Published = fmt.Sprintf("/proc/%d/root%s", m.Daemon.Pid(), m.Published)
	filler := filepath.Join(filepath.Dir(m.Published), "filler")
	remount := func(option string) {
		t.Helper()
		out, err := exec.Command("nsenter", "--target", strconv.Itoa(m.Daemon.Pid()), "--user", "--mount", "--preserve-credentials",
			"mount", "-o", "remount,bind,"+option, dir).CombinedOutput()
		if err != nil {
			t.Fatalf("remounting %s: %v: %s", option, err, out)
		}
	}
	for _, c := range []struct {
		source, says string
		spoil, mend  func()
	}{
		{aescbc("key2", "key1"), "no space left", func() { _ = os.WriteFile(filler, make([]byte, 1<<20), 0o600) }, func() { fx.Must(t, os.Remove(filler)) }},
		{aescbc("key3", "key2", "key1"), "read-only", func() { remount("ro") }, func() { remount("rw") }},
	} {
		before := m.PublishedText()
		c.spoil()
		m.Deliver(c.source)
		fx.Contains(t, m.AwaitReason(status.Waiting, status.PublishFailed).Message, c.says)
		fx.Equal(t, "published file", m.PublishedText(), before)
		get(t, m, "/readyz", 200)
		c.mend()
		m.Daemon.Signal(syscall.SIGHUP)
		m.AwaitInSync()
		fx.Equal(t, "published file", m.PublishedText(), c.source)
	}
	entries, err := os.ReadDir(filepath.Dir(m.Published))
	fx.Must(t, err)
	fx.Equal(t, "files beside the published one, its lock included", len(entries), 2)
}

func TestASingleFileMountGetsAWarning(t *testing.T) {
	t.Parallel()
	m := rig.NewMachine(t, "cp1")
	m.Deliver(aescbc("key1"))
	startMounted(t, m, `mount --bind "$0" "$0"`, m.Source)
	m.Await("the warning", func(status.Status) bool { return strings.Contains(m.Daemon.Output(), "single-file bind mount") })
	fx.Contains(t, m.Daemon.Output(), "mount the directory")
}
