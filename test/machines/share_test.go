//go:build machines

package machines

import (
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestSharing has two machines share a source that nobody copies: through a join,
// rotations on a schedule, and a join after a reset.
func TestSharing(t *testing.T) {
	n, first := newCluster(t, plaintext)
	first.getKeyturn("/dist")
	first.restartedBy(install+" --share"+quick+" --auto-rewrite", "update kube-system/kubeadm-config")
	second := n.machine(2)
	second.getKeyturn("/dist")
	first.must("keyturn wait --for=rewritten")
	first.storedUnder("secretbox/key1")
	join := runbook(t, "install.md", "Adding a machine", 2)[0]
	second.join(first, join)
	fx.Equal(t, "whether the sources are the same", second.read(source) == first.read(source), true)

	for _, m := range []*machine{second, first} {
		m.must(install + quick + " --rotate-every=1m")
	}
	for _, disturb := range []func(){
		func() {
			first.must("pkill --signal KILL --exact keyturn")
			second.must("pkill --signal KILL --exact keyturn")
		},
		func() { powerCycle(first, second) },
		func() {},
	} {
		first.awaitRotation(disturb)
	}

	// The key turns while the second machine is away, so its old files would not do.
	second.leave(first)
	first.awaitRotation(func() { first.must(install + quick) })
	second.join(first, join)
	second.must("ls /etc/kubernetes/keyturn/backup", "published.", "source.")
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
