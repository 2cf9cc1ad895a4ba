//go:build machines

package machines

import (
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestSharing takes two machines from the README's commands through rotations on
// a schedule, across an upgrade and the end of certificates, a join after a reset, a leak, and a join with nothing copied.
func TestSharing(t *testing.T) {
	n, first := newCluster(t, plaintext)
	second := n.machine(2)
	second.join(first, "kubeadm join $JOIN")
	followTheREADME(t, first, second)

	for _, m := range []*machine{second, first} {
		m.must(install + quick + " --rotate-every=1m")
	}
	first.awaitRotation(func() {
		first.restartedBy(upgrade, "SUCCESS")
		second.restartedBy(upgradeNode)
		renewCertificates(first, second)
	})
	first.awaitRotation(func() {
		second.reader.excuse(true) // an etcd of two needs both
		first.expireCertificate()
		second.expireCertificate()
		powerCycle(first, second)
	})
	first.awaitRotation(func() {
		first.must("pkill --signal KILL --exact keyturn")
		second.must("pkill --signal KILL --exact keyturn")
	})
	first.awaitRotation(func() { second.leave(first) })

	// The key turns while the second machine is away, so its old files would not do.
	first.awaitRotation(func() { first.must(install + " --" + quick) })
	second.join(first, addMachine(t))
	second.must("ls /etc/kubernetes/keyturn/backup", "published.", "source.")

	afterALeak(t, first, second)

	second.leave(first)
	second.must("rm -r /etc/kubernetes/keyturn /etc/kubernetes/patches /var/lib/keyturn")
	second.join(first, addMachine(t))
	fx.Equal(t, "whether the sources are the same", second.read(source) == first.read(source), true)
}

// followTheREADME gives each machine the README's first commands and nothing else,
// and checks that the cluster is then encrypted, scrubbed, shared and sealed.
func followTheREADME(t *testing.T, machines ...*machine) {
	const stored = etcdctl + " get /registry/secrets/default/precious"
	commands := runbook(t, "../README.md", "keyturn", 2)[0]
	first := machines[0]
	first.must(stored, "irreplaceable")
	for _, m := range machines {
		var out string
		restarting(func() { out = m.must(commands, "Done. Next:", "keyturn wait --for=rewritten") }, m)
		_, summary, _ := strings.Cut(out, "Setting up keyturn")
		t.Logf("the installer on %s:%s", m.name, summary)
		if lines := strings.Count(summary, "\n"); lines > 25 {
			t.Errorf("the summary has %d lines", lines)
		}
		if m == first {
			m.eventually("keyturn status | grep UnknownAPIServer")
			m.must("keyturn status -o json", "the source needs no edit")
		}
	}
	for _, m := range machines {
		m.eventually("keyturn status --check")
	}
	first.must(etcdctl + " snapshot save new.db; grep --quiet secrets/default/precious new.db")
	first.fails("grep --quiet irreplaceable new.db")
	first.must(stored, "k8s:enc:secretbox:v1:key1:")
	first.storedUnder("secretbox/key1")
	for _, m := range machines {
		fx.Equal(t, "whether the sources are the same", m.read(source) == first.read(source), true)
		m.eventually(`keyturn status -o json | jq --exit-status '.warnings == null and (.recoveryKeys | length) == 1 and all(.members[]; .generation == 1)'`)
	}
	first.eventually("keyturn status --remote --check")
	first.must("keyturn report --max-key-age 90d")
}

// renewCertificates does as kubeadm's manual says, and restarts etcd and the API servers, but not keyturn.
func renewCertificates(machines ...*machine) {
	restarting(func() {
		for _, m := range machines {
			m.must("kubeadm certs renew all; pkill --signal KILL --exact 'etcd|kube-apiserver'")
		}
	}, machines...)
}

// expireCertificate turns the machine off, and gives keyturn one that ended a year ago.
func (m *machine) expireCertificate() {
	m.reader.excuse(true)
	m.powerOff()
	ca, err := clientcert.LoadCA(m.path("/etc/kubernetes/pki/ca.crt"))
	fx.Must(m.t, err)
	expired, err := clientcert.Issue(ca, time.Now().AddDate(-2, 0, 0))
	fx.Must(m.t, err)
	m.write("/etc/kubernetes/keyturn/credentials/client.pem", string(expired))
}

// awaitRotation waits for a new key, lets something happen, and waits until every
// Secret is under that key. The next rotation may have begun by then.
func (m *machine) awaitRotation(meanwhile func()) {
	m.t.Helper()
	const firstKey = "grep --max-count=1 --only-matching 'name: .*' " + source + " | cut -d' ' -f2"
	before := m.must("printf %s $(" + firstKey + ")")
	m.eventually("[ $(" + firstKey + ") != " + before + " ]")
	key := m.must("printf %s $(" + firstKey + ")")
	meanwhile()
	m.eventually(scan + ` | jq --exit-status '[.usage[] | select(.resource == "secrets" and .objects > 0) | .key] == ["secretbox/` + key + `"]'`)
}
