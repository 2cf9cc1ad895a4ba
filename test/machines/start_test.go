//go:build machines

package machines

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestGettingStarted takes two machines through docs/start.md, from top to bottom.
// It adds no flag and no pause of its own, and logs all that the reader would see.
func TestGettingStarted(t *testing.T) {
	n, first := newCluster(t, plaintext)
	second := n.machine(2)
	second.join(first, "kubeadm join $JOIN")
	machines := []*machine{first, second}
	desk := newWorkstation(t)

	installing := runbook(t, "start.md", "Install", 2)
	desk.follow(installing[0])
	for _, m := range machines {
		m.must("rm /usr/local/bin/etcd{ctl,utl}") // kubeadm installs neither
		m.write("/root/recovery.key.pub", string(readFile(t, desk.home+"/recovery.key.pub")))
		restarting(func() { m.follow(installing[1]) }, m)
		if m == first {
			m.eventually("keyturn status | grep UnknownAPIServer")
			m.follow("keyturn status")
		}
	}

	checking := runbook(t, "start.md", "Check", 2)
	second.follow(checking[0], "Not Encrypted (OldValuesRemain)")
	second.storedUnder("secretbox/key1")
	second.follow(checking[1])

	rotating := runbook(t, "start.md", "Rotate", 2)
	second.follow(rotating[0])
	second.rotatedFrom("secretbox/key1")
	for _, m := range machines {
		server := m.serverID()
		m.follow(rotating[1])
		fx.Equal(t, "the API server's process after a schedule is set", m.serverID(), server)
	}
	second.follow("keyturn status", "90d")

	recovering := runbook(t, "start.md", "Recover", 2)
	second.follow(recovering[0])
	second.must("stat --format=%a pki.tar backup.db", "600\n600\n")
	backup := second.read("/root/backup.db")
	fx.Equal(t, "whether the backup has the Secret in plaintext", strings.Contains(backup, "irreplaceable"), false)
	fx.Must(t, os.WriteFile(desk.home+"/backup.db", []byte(backup), 0o600))
	desk.follow(recovering[1], secretValue)
}

// follow is must, and logs what the commands have printed.
func (m *machine) follow(commands string, wants ...string) {
	m.t.Helper()
	m.t.Logf("%s# %s\n%s", m.name, commands, m.must(commands, wants...))
}

// workstation is a folder on the host, which stands for a machine outside the cluster.
type workstation struct {
	t         *testing.T
	home, bin string
}

func newWorkstation(t *testing.T) workstation {
	w := workstation{t: t, home: t.TempDir(), bin: t.TempDir()}
	binaries, err := filepath.Glob(dist(t) + "/keyturn_*_linux_amd64")
	fx.Must(t, err)
	fx.Equal(t, "binaries in the build", len(binaries), 1)
	fx.Must(t, os.Symlink(binaries[0], w.bin+"/keyturn"))
	return w
}

func (w workstation) follow(commands string, wants ...string) {
	w.t.Helper()
	cmd := exec.CommandContext(running, "bash", "-e", "-c", commands)
	cmd.Dir = w.home
	cmd.Env = []string{"PATH=" + w.bin, "HOME=" + w.home, "TMPDIR=" + w.home}
	out, err := cmd.CombinedOutput()
	w.t.Logf("outside$ %s\n%s", commands, out)
	fx.Must(w.t, err)
	fx.Contains(w.t, string(out), wants...)
}
