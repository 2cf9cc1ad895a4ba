//go:build machines

package machines

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestAnsible runs the example's role on a cluster that has a config, with the
// machine as its own controller, and then what kubespray does with its variables.
func TestAnsible(t *testing.T) {
	_, m := newCluster(t, encrypting)
	m.write("/root/inventory", "[kube_control_plane]\ncp1 ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n")
	m.write("/root/encryption.yaml", operatorsConfig)
	m.must("chown 998:998 /etc/kubernetes/pki/apiserver-etcd-client.*") // as kubespray keeps them
	version := m.must("cd /dist; name=$(echo keyturn_*_image.tar); name=${name#keyturn_}; printf %s ${name%_image.tar}")
	playbook := func(rotateAfter string) string {
		return fmt.Sprintf(`ansible-playbook --diff -i inventory /examples/ansible/keyturn.yml -e '{"keyturn_version": %q, "keyturn_dist": "/dist", `+
			`"keyturn_recovery_key": "/root/`+recoveryPub+`", "keyturn_source": "/root/encryption.yaml", "keyturn_rotate_after": %q, "keyturn_run_flags": ["--drain=5s"]}'`, version, rotateAfter)
	}
	m.restartedBy(playbook("90d"))
	m.must(playbook("90d"), "changed=0")

	m.write("/root/encryption.yaml", strings.Replace(operatorsConfig, "c2VjcmV0", "YW5vdGhl", 1))
	m.fails(playbook("90d"), "failed to validate", "different secret")
	fx.Equal(t, "the source after a bad delivery", m.read(source), operatorsConfig)
	m.write("/root/encryption.yaml", operatorsConfig)

	if out := m.must(playbook("1s")); strings.Contains(out, "c2VjcmV0") {
		t.Error("Ansible printed a key")
	}
	m.rotatedFrom("aescbc/key1")
	fx.Equal(t, "whether the controller has the new source", m.read("/root/encryption.yaml") == m.read(source), true)
	m.must(playbook("90d"), "changed=0")

	// A ClusterConfiguration of the operator's own loses the record. keyturn
	// warns, and the patch carries an upgrade through.
	const upload = "kubeadm init phase upload-config kubeadm --config kubeadm.yaml"
	m.must(upload + "; pkill --signal HUP --exact keyturn")
	m.eventually("keyturn status 2>&1 | grep 'ClusterConfiguration lacks'")
	m.upgradeWithConfig("/etc/kubernetes/patches")

	m.write("/root/kubeadm.yaml", m.kubeadmConfig(kubesprays(t)))
	m.must(upload)
	m.restartedBy(upgrade, "SUCCESS")
	m.must(playbook("90d"), "changed=0")
}

// kubesprays returns the apiServer that kubespray's template makes of the example's variables.
func kubesprays(t *testing.T) string {
	var variables struct {
		Encrypt bool              `json:"kube_encrypt_secret_data"`
		Args    map[string]string `json:"kube_kubeadm_apiserver_extra_args"`
		Volumes json.RawMessage   `json:"apiserver_extra_volumes"`
	}
	fx.Must(t, yaml.UnmarshalStrict(readFile(t, project+"/examples/kubespray/keyturn.yml"), &variables))
	fx.Equal(t, "kube_encrypt_secret_data", variables.Encrypt, false)
	args := []string{briskStop, `{name: bind-address, value: "::"}`}
	for name, value := range variables.Args {
		args = append(args, fmt.Sprintf("{name: %s, value: %q}", name, value))
	}
	return fmt.Sprintf("extraArgs: [%s], extraVolumes: %s", strings.Join(args, ", "), variables.Volumes)
}
