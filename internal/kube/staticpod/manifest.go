// Package staticpod reads a control-plane component's settings from its static
// Pod, so that nobody has to repeat them.
package staticpod

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/fault"
)

// maxSize is far above any real manifest, and keeps a wrong path harmless.
const maxSize = 1 << 20

// Manifest is a static Pod.
type Manifest struct {
	// Path is the file that the Pod was read from.
	Path string
	Pod  *corev1.Pod
	// Container is the one in Pod that runs the component.
	Container *corev1.Container

	root  string
	flags map[string][]flagValue
}

// Load reads the static Pod at path. root is where the host's file system is
// mounted, or "" when running on the host.
func Load(path, root string) (*Manifest, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	m, err := parse(data)
	if err != nil {
		return nil, fault.Errorf("%s: %w", path, err).WithHint("name a static Pod, such as /etc/kubernetes/manifests/kube-apiserver.yaml")
	}
	m.Path, m.root = path, root
	return m, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, fmt.Errorf("%s is not a regular file of at most 1 MiB", path)
	}
	return io.ReadAll(io.LimitReader(f, maxSize))
}

func parse(data []byte) (*Manifest, error) {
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
	c := mainContainer(&pod)
	return &Manifest{Pod: &pod, Container: c, flags: parseFlags(commandLine(c))}, nil
}

// mainContainer does not trust position: a strategic-merge patch puts a
// sidecar first.
func mainContainer(pod *corev1.Pod) *corev1.Container {
	containers := pod.Spec.Containers
	for _, name := range []string{pod.Labels["component"], pod.Name, "kube-apiserver"} {
		i := slices.IndexFunc(containers, func(c corev1.Container) bool {
			return name != "" && (c.Name == name || len(c.Command) > 0 && path.Base(c.Command[0]) == name)
		})
		if i >= 0 {
			return &containers[i]
		}
	}
	return &containers[max(0, slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name != "keyturn" }))]
}

// HostPath returns where the host keeps a file that the component sees at
// containerPath. It reports false unless a hostPath volume supplies the file.
func (m *Manifest) HostPath(containerPath string) (string, bool) {
	if !path.IsAbs(containerPath) {
		containerPath = path.Join("/", m.Container.WorkingDir, containerPath)
	}
	containerPath = path.Clean(containerPath)

	// The deepest mount hides the others, whatever kind of volume it is.
	var mount *corev1.VolumeMount
	var below string
	for i, candidate := range m.Container.VolumeMounts {
		dir := strings.TrimSuffix(path.Join("/", candidate.MountPath), "/")
		rest, ok := strings.CutPrefix(containerPath+"/", dir+"/")
		if ok && (mount == nil || len(rest) <= len(below)) {
			mount, below = &m.Container.VolumeMounts[i], rest
		}
	}
	if mount == nil {
		return "", false
	}
	for _, v := range m.Pod.Spec.Volumes {
		if v.Name == mount.Name && v.HostPath != nil {
			subPath := mount.SubPath + expand(mount.SubPathExpr, m.Container.Env)
			return filepath.Join(m.root, path.Join("/", v.HostPath.Path, subPath, below)), true
		}
	}
	return "", false
}

// File returns the host path of the file that a flag names, or "" if the flag
// is not set.
func (m *Manifest) File(flag string) (string, error) {
	value, _ := m.Flag(flag)
	if value == "" {
		return "", nil
	}
	host, ok := m.HostPath(value)
	if !ok {
		return "", fmt.Errorf("%s: no hostPath volume is mounted over --%s=%s", m.Path, flag, value)
	}
	return host, nil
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
