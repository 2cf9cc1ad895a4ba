package staticpod

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// MountOver returns the mount that supplies an absolute path of the component's,
// and its volume, which is nil if there is none.
func (m *Manifest) MountOver(file string) (corev1.VolumeMount, *corev1.Volume) {
	mount, volume, _ := m.locate(path.Clean(file))
	return mount, volume
}

// locate is MountOver, and also returns the path within the mount. The deepest
// mount hides the others, whatever kind of volume it is.
func (m *Manifest) locate(file string) (mount corev1.VolumeMount, volume *corev1.Volume, below string) {
	found := false
	for _, candidate := range m.Container.VolumeMounts {
		dir := strings.TrimSuffix(path.Join("/", candidate.MountPath), "/")
		rest, ok := strings.CutPrefix(file+"/", dir+"/")
		if ok && (!found || len(rest) <= len(below)) {
			mount, below = candidate, rest
			found = true
		}
	}
	volumes := m.Pod.Spec.Volumes
	if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); found && i >= 0 {
		volume = &volumes[i]
	}
	return mount, volume, below
}

// HostPath returns where the host keeps a file that the component sees at
// containerPath. It reports false unless a hostPath volume supplies the file.
func (m *Manifest) HostPath(containerPath string) (string, bool) {
	if !path.IsAbs(containerPath) {
		containerPath = path.Join("/", m.Container.WorkingDir, containerPath)
	}
	mount, volume, below := m.locate(path.Clean(containerPath))
	if volume == nil || volume.HostPath == nil {
		return "", false
	}
	subPath := mount.SubPath + expand(mount.SubPathExpr, m.Container.Env)
	return path.Join("/", volume.HostPath.Path, subPath, below), true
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
