package staticpod

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// FromPod is Load for a Pod that is in no file, such as a mirror Pod. The name
// stands for the path in messages. The Pod must have a container.
func FromPod(name string, pod *corev1.Pod) *Manifest {
	c := mainContainer(pod)
	return &Manifest{Path: name, Pod: pod, Container: c, flags: parseFlags(commandLine(c))}
}

// MountOver returns the component's deepest mount over an absolute path, and
// its volume, which is nil if there is none.
func (m *Manifest) MountOver(file string) (mount corev1.VolumeMount, volume *corev1.Volume) {
	for _, candidate := range m.Container.VolumeMounts {
		dir := strings.TrimSuffix(path.Clean(candidate.MountPath), "/")
		if strings.HasPrefix(path.Clean(file)+"/", dir+"/") && len(candidate.MountPath) > len(mount.MountPath) {
			mount = candidate
		}
	}
	volumes := m.Pod.Spec.Volumes
	if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
		volume = &volumes[i]
	}
	return mount, volume
}
