package install

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const podHeader = `# Written by "keyturn install kubeadm". Run that again to change it.
`

// nodeCritical is the value of the class system-node-critical. The kubelet looks
// up no class for a static Pod, and ranks Pods by this when it shuts down.
const nodeCritical = 2000001000

func (k *installer) ownPodPath() string { return filepath.Join(filepath.Dir(k.Manifest), Name+".yaml") }

// planOwnPod plans keyturn's static Pod. On the host's network it reaches etcd
// and the API server on loopback, and has the host's name.
func (k *installer) planOwnPod(m *mounts) error {
	var first []corev1.Container
	if k.joining {
		first = append(first, k.credentialsContainer(m))
	}
	data, err := yaml.Marshal(corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: Name, Namespace: metav1.NamespaceSystem, Labels: map[string]string{"component": Name}},
		Spec: corev1.PodSpec{
			InitContainers:    first,
			Containers:        []corev1.Container{k.container(m)},
			Volumes:           m.volumes,
			HostNetwork:       true,
			PriorityClassName: "system-node-critical",
			Priority:          new(int32(nodeCritical)),
			SecurityContext:   &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		},
	})
	if err != nil {
		return err
	}
	before := len(k.Changes)
	if err := k.file(k.ownPodPath(), "keyturn's own Pod", append([]byte(podHeader), data...), 0o600); err != nil {
		return err
	}
	if len(k.Changes) > before {
		k.result.OwnPod = k.Changes[before].Action
	}
	if k.result.OwnPod == Update {
		k.result.EarlierPod, err = k.podIn(k.ownPodPath())
	}
	return err
}
