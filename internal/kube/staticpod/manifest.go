// Package staticpod reads a control-plane component's settings from its static
// Pod, so that nobody has to repeat them.
package staticpod

import (
	"errors"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Manifest is a static Pod.
type Manifest struct {
	// Path is the file that the Pod was read from.
	Path string
	Pod  *corev1.Pod
	// Container is the one in Pod that runs the component.
	Container *corev1.Container

	flags map[string][]flagValue
}

// Read returns the static Pod in a file.
func Read(path string) (*Manifest, error) {
	data, err := config.ReadSmall(path)
	if err != nil {
		return nil, err
	}
	pod, err := parse(data)
	if err != nil {
		return nil, fault.Errorf("%s: %w", path, err).WithHint("name a static Pod, such as /etc/kubernetes/manifests/kube-apiserver.yaml")
	}
	return FromPod(path, pod), nil
}

// FromPod is Read for a Pod that is in no file, such as a mirror Pod. The name
// stands for the path in messages. The Pod must have a container.
func FromPod(name string, pod *corev1.Pod) *Manifest {
	c := mainContainer(pod)
	return &Manifest{Path: name, Pod: pod, Container: c, flags: parseFlags(commandLine(c))}
}

func parse(data []byte) (*corev1.Pod, error) {
	var pod corev1.Pod
	if err := yaml.Unmarshal(data, &pod); err != nil {
		// The parser quotes its input, which may be an encryption config or a
		// kubeconfig that was named by mistake.
		return nil, errors.New("not a Pod in YAML or JSON")
	}
	if pod.Kind != "Pod" {
		return nil, errors.New(`its kind is not "Pod"`)
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, errors.New("the Pod has no containers")
	}
	return &pod, nil
}

// mainContainer does not trust position: a strategic-merge patch puts a
// sidecar first.
func mainContainer(pod *corev1.Pod) *corev1.Container {
	containers := pod.Spec.Containers
	for _, name := range []string{pod.Labels["component"], pod.Name, "kube-apiserver"} {
		i := slices.IndexFunc(containers, func(c corev1.Container) bool {
			return name != "" && (c.Name == name || (len(c.Command) > 0 && path.Base(c.Command[0]) == name))
		})
		if i >= 0 {
			return &containers[i]
		}
	}
	return &containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name != "keyturn" }))]
}

// NamedPort returns the number of one of the component's ports.
func (m *Manifest) NamedPort(name string) (int, bool) {
	for _, p := range m.Container.Ports {
		if p.Name == name {
			return int(p.ContainerPort), true
		}
	}
	return 0, false
}

// RunsAs returns the user of the component's container. Where the Pod names none
// that is root, as in the images that Kubernetes builds.
func (m *Manifest) RunsAs() uint32 {
	if c := m.Container.SecurityContext; c != nil && c.RunAsUser != nil {
		return uint32(*c.RunAsUser)
	}
	if pod := m.Pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil {
		return uint32(*pod.RunAsUser)
	}
	return 0
}
