//go:build machines

package machines

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestOwnPod follows a cluster with no config from the installation through
// its whole life, by the manual's runbooks.
func TestOwnPod(t *testing.T) {
	n, first := newCluster(t, plaintext)
	first.getKeyturn("/dist")
	first.restartedBy(install+sealed+" --layout=pod"+quick, "update kube-system/kubeadm-config")
	first.must("keyturn wait --for=live && keyturn rewrite")
	first.storedUnder("secretbox/key1")

	daemon := first.must("pgrep --exact keyturn")
	first.restartedBy(upgrade, "SUCCESS")
	fx.Equal(t, "keyturn's process after an upgrade", first.must("pgrep --exact keyturn"), daemon)
	first.must(install, "Nothing to change")
	server := first.serverID()
	first.must(install + quick + " --scan-interval=2h")
	first.must("pgrep --list-full --exact keyturn", "--scan-interval=2h")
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
	second.leave(first)

	server = first.serverID()
	first.must(runbook(t, "install.md", "The way back", 1)[0])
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

// variables sets those that the manual's steps for a restore use.
func (m *machine) variables(cluster []*machine) string {
	var members []string
	for _, member := range cluster {
		members = append(members, member.name+"=https://"+member.address+":2380")
	}
	return "BACKUP=backup.db SOURCE=" + source + " ADDRESS=" + m.address + " MEMBERS=" + strings.Join(members, ",") + "; "
}

// restoreEtcd restores a backup whose key has been retired since.
func restoreEtcd(t *testing.T, machines ...*machine) {
	steps := runbook(t, "backups.md", "Restoring etcd", 5)
	step := func(m *machine, number int) string { return m.variables(machines) + steps[number-1] }
	first := machines[0]
	restarting(func() {
		for _, m := range machines {
			m.must(step(m, 1))
		}
		// The daemon has to start, as well as run, with the API server's manifest away.
		first.must("pkill --exact keyturn")
		out, err := first.run(step(first, 2))
		hash := regexp.MustCompile(`keyturn history (\w+)`).FindStringSubmatch(out)
		if err == nil || hash == nil {
			t.Fatalf("the scan names no archived config: %v\n%s", err, out)
		}
		first.must("keyturn history " + hash[1] + " --write old.yaml")
		first.addKeys(source, "/root/old.yaml")
		first.must(step(first, 2))
		for _, m := range machines {
			m.deliver(first, source)
			m.must(step(m, 3))
		}
		for _, m := range machines {
			m.must(step(m, 4))
		}
	}, machines...)
	first.must(step(first, 5))
	first.storedUnder(first.writeKey())
}

// addKeys adds to a config, after its own keys, those that only another has.
func (m *machine) addKeys(path, from string) {
	current, err := config.Open(m.path(path))
	fx.Must(m.t, err)
	old, err := config.Open(m.path(from))
	fx.Must(m.t, err)
	block := current.Blocks()[0]
	block.Entries = slices.Clone(block.Entries)
	for _, entry := range old.Blocks()[0].Entries {
		if _, has := current.Entry(entry.Key); !has && entry.Key != config.Plaintext {
			block.Entries = append(block.Entries, entry)
		}
	}
	edited, err := config.Render([]config.Block{block})
	fx.Must(m.t, err)
	m.write(path+".new", string(edited.Bytes()))
	m.must("mv " + path + ".new " + path)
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
