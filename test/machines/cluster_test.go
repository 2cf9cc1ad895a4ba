//go:build machines

package machines

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	manifest  = "/etc/kubernetes/manifests/kube-apiserver.yaml"
	ownPod    = "/etc/kubernetes/manifests/keyturn.yaml"
	source    = "/etc/kubernetes/keyturn/source/encryption.yaml"
	published = "/etc/kubernetes/keyturn/live/encryption.yaml"
	// operators is the config of a cluster that was encrypting before keyturn came.
	operators = "/etc/kubernetes/enc/encryption.yaml"

	install = "keyturn install kubeadm --apply --wait --timeout=10m"
	sealed  = " --recovery-key " + recoveryPub
	scan    = "keyturn scan -o json --config " + published + " --etcd-servers https://127.0.0.1:2379 --etcd-cafile /etc/kubernetes/pki/etcd/ca.crt " +
		"--etcd-certfile /etc/kubernetes/pki/apiserver-etcd-client.crt --etcd-keyfile /etc/kubernetes/pki/apiserver-etcd-client.key"
	etcdctl = "etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/apiserver-etcd-client.crt " +
		"--key /etc/kubernetes/pki/apiserver-etcd-client.key"
	// quick spares each step a minute. No request here takes that long.
	quick = " -- --drain=5s"
	// upgrade renders the Pods afresh, as any upgrade does. Its preflight would pull images.
	upgrade = "kubeadm upgrade apply v" + kubeVersion + " --yes --force --skip-phases=preflight,addon --etcd-upgrade=false --certificate-renewal=false"
	// upgradeNode is the same for the other machines.
	upgradeNode = "kubeadm upgrade node --skip-phases=preflight,addon --etcd-upgrade=false --certificate-renewal=false"
)

const operatorsConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aescbc:
      keys:
      - name: key1
        secret: c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LTAxMjM=
`

// The apiServer of a ClusterConfiguration, without that config and with it. The
// first flag spares each restart half a minute of waiting for watches to end.
// A first encryption is scrubbed after the next compactions, which are usually five minutes apart.
const (
	briskStop  = `{name: shutdown-send-retry-after, value: "true"}`
	plaintext  = `extraArgs: [` + briskStop + `, {name: etcd-compaction-interval, value: 30s}]`
	encrypting = `extraArgs: [` + briskStop + `, {name: encryption-provider-config, value: ` + operators + `}],
  extraVolumes: [{name: enc, hostPath: /etc/kubernetes/enc, mountPath: /etc/kubernetes/enc, readOnly: true}]`
)

// newCluster returns the first machine of a cluster, with the Secret stored and
// being read. apiServer is plaintext or encrypting.
func newCluster(t *testing.T, apiServer string) (*network, *machine) {
	n := newNetwork(t)
	m := n.machine(1)
	if apiServer == encrypting {
		m.write(operators, operatorsConfig)
	}
	m.write("/root/kubeadm.yaml", m.kubeadmConfig(apiServer))
	m.must("kubeadm init --config kubeadm.yaml")
	m.eventually(createSecret)
	m.awaitMirrorPod()
	m.startReading()
	return n, m
}

func (m *machine) kubeadmConfig(apiServer string) string {
	return strings.NewReplacer("@ADDRESS@", m.address, "@VERSION@", kubeVersion, "@APISERVER@", apiServer).
		Replace(string(readFile(m.t, "testdata/kubeadm.yaml")))
}

func (m *machine) awaitMirrorPod() {
	m.eventually("kubectl --namespace kube-system get pod kube-apiserver-" + m.name)
}

// joinArguments returns what follows "kubeadm join" for a new control-plane machine.
func (m *machine) joinArguments() string {
	key := m.must("kubeadm init phase upload-certs --upload-certs --config kubeadm.yaml 2>/dev/null | tail -n 1")
	command := m.must("kubeadm token create --print-join-command 2>/dev/null")
	return strings.TrimSpace(strings.TrimPrefix(command, "kubeadm join")) + " --skip-phases=preflight --control-plane --certificate-key " + strings.TrimSpace(key)
}

// getKeyturn installs the package and the image from a directory of artifacts.
func (m *machine) getKeyturn(dir string) {
	m.must("cd " + dir + "; dpkg --install keyturn_*_amd64.deb; ctr --namespace k8s.io images import keyturn_*_image.tar")
}

// deliver replaces a file with another machine's, in one step.
func (m *machine) deliver(from *machine, path string) {
	m.write(path+".new", from.read(path))
	m.must("chmod 0600 " + path + ".new; mv " + path + ".new " + path)
}

// storedUnder checks that every Secret in etcd is under one key.
func (m *machine) storedUnder(key string) {
	m.t.Helper()
	var result struct {
		Usage []struct {
			Resource, Key string
			Objects       int
		}
	}
	out := m.must(scan + " 2>/dev/null")
	fx.Must(m.t, json.Unmarshal([]byte(out), &result))
	var keys []string
	for _, u := range result.Usage {
		if u.Resource == "secrets" && u.Objects > 0 {
			keys = append(keys, u.Key)
		}
	}
	if len(keys) != 1 || !strings.HasPrefix(keys[0], key) {
		m.t.Fatalf("Secrets are stored under %q, want only %s", keys, key)
	}
}

// writeKey returns the key that the published file writes Secrets with.
func (m *machine) writeKey() string {
	return strings.TrimSpace(m.must("keyturn status -o json 2>/dev/null | jq -er .writeKeys.secrets"))
}

// rotate turns the key on a machine, and delivers its source to the others.
func (m *machine) rotate(source string, others ...*machine) {
	m.t.Helper()
	before := m.writeKey()
	m.must("sum=$(cksum <" + source + ")\nsystemd-run --unit=rotate --remain-after-exit keyturn rotate --keep=0\n" +
		"while [ \"$(cksum <" + source + ")\" = \"$sum\" ]; do systemctl is-active --quiet rotate || journalctl -u rotate | (cat; false); sleep 1; done")
	for _, other := range others {
		other.deliver(m, source)
	}
	m.eventually("[ $(systemctl show --value --property=SubState rotate) != running ]")
	m.must("journalctl --unit=rotate --output=cat; systemctl is-active rotate; systemctl stop rotate")
	m.rotatedFrom(before)
}

func (m *machine) rotatedFrom(before string) {
	m.t.Helper()
	after := m.writeKey()
	if after == before {
		m.t.Fatalf("the write key is still %s", before)
	}
	m.storedUnder(after)
}

// serverID changes when the API server restarts.
func (m *machine) serverID() string { return m.must("pgrep --exact kube-apiserver") }

// runbook returns the shell commands under a heading of the manual, a block at a time.
func runbook(t *testing.T, page, heading string, count int) []string {
	t.Helper()
	_, section, _ := strings.Cut(string(readFile(t, project+"/docs/"+page)), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, strings.TrimSpace(match[1]))
	}
	fx.Equal(t, "blocks of commands under "+heading, len(blocks), count)
	return blocks
}
