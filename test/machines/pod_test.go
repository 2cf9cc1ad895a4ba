//go:build machines

package machines

import (
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestOwnPod follows a cluster with no config from the installation through
// its whole life, by the manual's runbooks.
func TestOwnPod(t *testing.T) {
	n, first := newCluster(t, plaintext)
	first.getKeyturn("/dist")
	first.restartedBy(install+sealed+" --share=false"+quick, "update kube-system/kubeadm-config")
	first.must("keyturn wait --for=rewritten")
	first.storedUnder("secretbox/key1")

	daemon := first.must("pgrep --exact keyturn")
	first.restartedBy(upgrade, "SUCCESS")
	fx.Equal(t, "keyturn's process after an upgrade", first.must("pgrep --exact keyturn"), daemon)
	first.must(install, "Nothing to change")
	server := first.serverID()
	first.must(install + " -- --scan-interval=2h")
	first.must("pgrep --list-full --exact keyturn", "--drain=5s --scan-interval=2h")
	fx.Equal(t, "the API server's process after keyturn's Pod has changed", first.serverID(), server)

	second := n.machine(2)
	second.must("dpkg --install /dist/keyturn_*_amd64.deb")
	second.deliver(first, source)
	second.join(first, strings.Replace(addMachine(t), "--join", "--join --share=false", 1))
	first.must("keyturn wait --for=live")

	first.snapshot(second)
	first.rotate(source, second)
	powerCycle(first, second)
	restoreEtcd(t, first, second)
	first.storedUnder(first.writeKey())
	second.leave(first)

	server = first.serverID()
	first.must(runbook(t, "install.md", "Removing keyturn", 1)[0])
	first.fails("pgrep --exact keyturn")
	fx.Equal(t, "the API server's process after the removal", first.serverID(), server)
	first.storedUnder("secretbox/")
}

// powerCycle cuts the power of all the machines, since an etcd of two needs both.
func powerCycle(machines ...*machine) {
	restarting(func() {
		for _, m := range machines {
			m.powerOff()
		}
		for _, m := range machines {
			m.powerOn()
		}
	}, machines...)
	for _, m := range machines {
		m.eventually("keyturn wait --for=published")
	}
}

// snapshot puts a backup of etcd in root's home on both machines.
func (m *machine) snapshot(other *machine) {
	m.must(etcdctl + " snapshot save backup.db")
	other.deliver(m, "/root/backup.db")
}

// addMachine returns the manual's commands for a machine that joins.
func addMachine(t *testing.T) string {
	return "FLAGS=--drain=5s; " + runbook(t, "ha.md", "Adding a machine", 1)[0]
}

// leave resets the machine, and takes it out of the other's cluster.
func (m *machine) leave(other *machine) {
	steps := runbook(m.t, "ha.md", "Replacing a machine", 2)
	m.reader.stop()
	m.must(steps[0])
	other.must("NAME=" + m.name + "\n" + steps[1])
	other.must("keyturn wait --for=live")
	if members := other.must("keyturn member list"); strings.Contains(members, m.name) {
		m.t.Fatalf("it is still a member:\n%s", members)
	}
}
