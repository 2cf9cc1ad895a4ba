//go:build soak

package recovery

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestScrubOfAnOldEtcdWithAFullDisk(t *testing.T) {
	url, data := "http://"+testenv.Addr(t), t.TempDir()
	// The small disk exists only in the server's own mount namespace.
	cmd := exec.Command("sh", "-c", `mount -t tmpfs -o size=12m disk "$0" && exec "$@"`, data, testenv.Tool(t, "etcd-3.4"),
		"--data-dir="+data, "--wal-dir="+t.TempDir()+"/wal", "--listen-client-urls="+url, "--advertise-client-urls="+url, "--listen-peer-urls=http://"+testenv.Addr(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	server := testenv.StartCommand(t, cmd)
	client, err := etcd.Dial(etcd.Config{Servers: []string{url}})
	fx.Must(t, err)
	defer func() { _ = client.Close() }()
	put := func(i int) error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := client.Main().Put(ctx, fmt.Sprint("/registry/configmaps/a/", i), strings.Repeat("x", 100<<10))
		return err
	}
	for i := range 70 {
		testenv.Eventually(t, func() error { return put(i) })
		time.Sleep(20 * time.Millisecond) // small commits leave few free pages
	}

	servers := "--etcd-servers=" + url
	plan, _ := keyturn(t, 0, "scrub", servers)
	fx.Contains(t, plan, "MiB", "needs that much free disk", "3.4.16, which crashes")
	_, stderr := keyturn(t, 3, "scrub", servers, "--apply")
	fx.Contains(t, stderr, "cannot see that disk", "--disk-has-room")
	fx.Must(t, put(0))

	_, stderr = keyturn(t, 3, "scrub", servers, "--apply", "--disk-has-room")
	fx.Contains(t, stderr, "no space left", "restart that member now")
	_ = put(0)
	server.Wait()
	fx.Contains(t, server.Output(), "panic")
}
