//go:build machines

package machines

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestDisaster takes two machines from the README's commands through three scheduled
// rotations and a restore in place, destroys them, and rebuilds the cluster on a new one.
func TestDisaster(t *testing.T) {
	n, first := newCluster(t, plaintext)
	second := n.machine(2)
	second.join(first, "kubeadm join $JOIN")
	for _, m := range []*machine{first, second} {
		m.restartedBy(runbook(t, "../README.md", "keyturn", 2)[0])
	}
	first.must(runbook(t, "backups.md", "What to keep", 1)[0])
	first.must("keyturn wait --for=rewritten")
	first.snapshot(second)

	for _, m := range []*machine{second, first} {
		m.must(install + quick + " --rotate-every=1m")
	}
	for i := range 3 {
		first.awaitRotation(func() { first.must(fmt.Sprintf("kubectl create secret generic turn-%d --from-literal=value=%[1]d", i)) })
	}
	const listSecrets = `kubectl get secrets --output json | jq --sort-keys '[.items[] | {name: .metadata.name, data}]'`
	secrets := first.must(listSecrets, "precious", "turn-2")
	first.must(etcdctl + " snapshot save last.db")
	kept := map[string]string{"backup.db": first.read("/root/last.db"), "pki.tar": first.read("/root/pki.tar")}
	kept["recovery.key"], kept["recovery.key.pub"] = operatorsSSHKey(t)

	second.getEtcdutl()
	restoreEtcd(t, first, second)
	first.fails("kubectl get secret turn-0", "NotFound")

	for _, m := range []*machine{first, second} {
		m.reader.stop()
	}
	first.powerOff()
	second.powerOff()
	heir := newNetwork(t).machine(1)
	for name, content := range kept {
		heir.write("/root/"+name, content)
	}
	heir.rebuild(func() { fx.Equal(t, "the Secrets", heir.must(listSecrets), secrets) })

	// While the cluster is still up, recover also prints how to stop it.
	heir.must(etcdctl + " snapshot save new.db; gzip new.db; kubectl delete secret turn-0")
	restarting(func() {
		heir.must(strings.Join(printedSteps(heir.must("keyturn recover --snapshot new.db.gz --apply", "pgrep")), "\n"))
	}, heir)
	fx.Equal(t, "the Secrets", heir.must(listSecrets), secrets)
}

// rebuild follows the manual on a new machine, and calls served after its six commands.
func (m *machine) rebuild(served func()) {
	t := m.t
	m.must("mkdir -p /etc/kubernetes") // as the kubelet's package does
	steps := runbook(t, "backups.md", "Rebuilding a lost cluster", 2)
	fx.Equal(t, "the manual's commands", len(strings.Split(steps[0]+"\n"+steps[1], "\n")), 6)
	printed := printedSteps(m.must(steps[0], "cp1, cp2"))
	fx.Equal(t, "the printed commands", printed[0], inManual(steps[1]))
	// A container cannot pass kubeadm's checks of the kernel.
	m.must(`kubeadm() { command kubeadm "$@" --skip-phases=preflight,addon; }` + "\n" + printed[0])
	served()

	m.startReading()
	m.restartedBy(printed[1])
	m.must("BACKUP=backup.db; " + runbook(t, "backups.md", "The drill", 1)[0])
	m.storedUnder(m.writeKey())
	m.eventually("keyturn status --check")
	m.eventually(`keyturn status -o json | jq --exit-status '.warnings == null and (.members | length) == 1'`)
	m.eventually("keyturn status --remote --check")
	for _, listing := range []string{"kubectl get nodes", "kubectl --namespace kube-system get configmaps", etcdctl + " get --prefix --keys-only /keyturn/records/registry#held/"} {
		if out := m.must(listing, "cp1"); strings.Contains(out, "cp2") {
			t.Errorf("%s still shows an old machine:\n%s", listing, out)
		}
	}
}

// restoreEtcd follows the manual to restore root's backup.db in place.
func restoreEtcd(t *testing.T, machines ...*machine) {
	steps := runbook(t, "backups.md", "Restoring etcd", 2)
	fx.Equal(t, "the manual's commands", len(strings.Split(steps[0]+"\n"+steps[1], "\n")), 5)
	printed := map[*machine][]string{}
	restarting(func() {
		for _, m := range machines {
			printed[m] = printedSteps(m.must("BACKUP=backup.db; "+steps[0], "new reader"))
			fx.Equal(t, "whether the sources are the same", m.read(source) == machines[0].read(source), true)
		}
		fx.Equal(t, "the printed commands", printed[machines[0]][0], inManual(steps[1]))
		// The daemon has to start, as well as run, with the API server's manifest away.
		machines[0].must("pkill --exact keyturn")
		for _, m := range machines {
			m.must(printed[m][0])
		}
	}, machines...)
	machines[0].must(printed[machines[0]][1])
}

// getEtcdutl takes the machine's etcdutl away, and gets it again as the manual says.
func (m *machine) getEtcdutl() {
	const name = "localhost/etcd-project/etcd:latest"
	m.write("/root/etcd.tar", string(image(m.t, name, testenv.Tool(m.t, "etcdutl"))))
	m.must("rm /usr/local/bin/etcdutl; ctr --namespace k8s.io images import etcd.tar")
	m.must("keyturn recover --snapshot backup.db", "etcdutl is not installed")
	m.must("IMAGE=" + name + "; " + runbook(m.t, "backups.md", "Getting etcdutl", 1)[0] + "; etcdutl version")
}

// printedSteps returns each run of commands that "keyturn recover" has printed.
func printedSteps(output string) (steps []string) {
	for _, block := range regexp.MustCompile(`(?m)(^    \S.*\n)+`).FindAllString(output, -1) {
		steps = append(steps, unindent(block))
	}
	return steps
}

func unindent(block string) string {
	return strings.TrimSpace(regexp.MustCompile(`(?m)^ +`).ReplaceAllString(block, ""))
}

// inManual returns the manual's example with these machines' addresses.
func inManual(example string) string {
	return strings.ReplaceAll(unindent(example), "10.0.0.", "10.77.0.")
}
