package install

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
)

// mounts are the volumes that the patch defines, and who mounts them. The
// sidecar sees each path where the machine has it, so that a command on the
// machine can use the paths that the daemon reports.
type mounts struct {
	volumes            []corev1.Volume
	apiserver, sidecar []corev1.VolumeMount
}

func isOurs(volume string) bool { return strings.HasPrefix(volume, sidecarName+"-") }

func mountedAt(list []corev1.VolumeMount, path string) bool {
	return slices.ContainsFunc(list, func(m corev1.VolumeMount) bool { return filepath.Clean(m.MountPath) == filepath.Clean(path) })
}

// hostPath defines a volume, and returns a read-only mount of it.
func (m *mounts) hostPath(role, path string, kind corev1.HostPathType) corev1.VolumeMount {
	name := sidecarName + "-" + role
	for n := 2; m.defines(name); n++ {
		name = sidecarName + "-" + role + "-" + strconv.Itoa(n)
	}
	m.volumes = append(m.volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind},
	}})
	return corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true}
}

func (m *mounts) defines(name string) bool {
	return slices.ContainsFunc(m.volumes, func(v corev1.Volume) bool { return v.Name == name })
}

// show mounts a directory into the sidecar. A missing one is created, because
// a volume that cannot be mounted would keep the API server from starting too.
func (m *mounts) show(role, dir string, writable bool) {
	if !mountedAt(m.sidecar, dir) {
		mount := m.hostPath(role, dir, corev1.HostPathDirectoryOrCreate)
		mount.ReadOnly = !writable
		m.sidecar = append(m.sidecar, mount)
	}
}

func (k *kubeadm) mounts() (*mounts, error) {
	m := &mounts{}
	m.show("live", filepath.Dir(k.layout.live()), true)
	m.apiserver = slices.Clone(m.sidecar)
	m.apiserver[0].ReadOnly = true
	if !k.Remove {
		m.show("state", k.StateDir, true)
		m.show("source", filepath.Dir(k.Source), false)
		m.show("credentials", filepath.Dir(k.layout.kubeconfig()), false)
		for _, file := range []struct{ role, path string }{{"manifests", k.Manifest}, {"hooks", k.hooksFile()}} {
			if file.path == "" {
				continue
			}
			if err := k.host.requireMountable(file.path); err != nil {
				return nil, err
			}
			m.show(file.role, filepath.Dir(file.path), false)
		}
		if err := k.mountCertificates(m); err != nil {
			return nil, err
		}
	}
	for _, e := range k.kmsEntries() {
		if err := k.mountSocket(m, e); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// hooksFile returns the value of --hooks among the daemon's flags.
func (k *kubeadm) hooksFile() (path string) {
	for i, arg := range k.Args {
		if value, ok := strings.CutPrefix(arg, "--hooks="); ok {
			path = value
		} else if arg == "--hooks" && i+1 < len(k.Args) {
			path = k.Args[i+1]
		}
	}
	return path
}

func (k *kubeadm) mountCertificates(m *mounts) error {
	for _, flag := range []string{"client-ca-file", "etcd-keyfile", "etcd-certfile", "etcd-cafile"} {
		path, err := k.pod.File(flag)
		if err != nil {
			return err
		}
		if path == "" {
			continue
		}
		if err := k.host.requireReadable(path); err != nil {
			return err
		}
		switch {
		case !k.host.mountable(path):
			if !mountedAt(m.sidecar, path) {
				m.sidecar = append(m.sidecar, m.hostPath("pki", path, corev1.HostPathFile))
			}
		case !slices.ContainsFunc(m.sidecar, func(mount corev1.VolumeMount) bool { return within(path, mount.MountPath) }):
			m.show("pki", filepath.Dir(path), false)
		}
	}
	return nil
}

// kmsEntries returns the plugins that the API server uses or is to use.
func (k *kubeadm) kmsEntries() []config.Entry {
	if k.source == nil {
		return k.live.KMSEntries()
	}
	return slices.Concat(k.live.KMSEntries(), k.source.KMSEntries())
}

// mountSocket shows both containers a plugin's socket at the path that the
// config gives. A mount of the operator's is repeated in the patch, because an
// upgrade drops it unless kubeadm's own configuration has it.
func (k *kubeadm) mountSocket(m *mounts, e config.Entry) error {
	endpoint, err := url.Parse(e.KMS.Endpoint)
	if err != nil {
		return fmt.Errorf("the endpoint of %s is not a URL", e.Key)
	}
	if strings.HasPrefix(endpoint.Path, "/@") {
		return nil // an abstract socket comes with the host's network
	}
	socket := filepath.Clean(endpoint.Path)
	if slices.ContainsFunc(m.apiserver, func(mount corev1.VolumeMount) bool { return within(socket, mount.MountPath) }) {
		return nil
	}
	mount, volume := k.operatorsMount(socket)
	switch {
	case volume != nil && !m.defines(volume.Name):
		m.volumes = append(m.volumes, *volume)
	case volume != nil:
	case slices.Contains(sharedDirs, filepath.Dir(socket)):
		return fault.Errorf("the API server has no mount for %s, the socket of %s, and %s is too much to mount", socket, e.Key, filepath.Dir(socket)).
			WithHint("give the plugin a directory of its own, such as /run/kms")
	default:
		mount = m.hostPath("kms", filepath.Dir(socket), corev1.HostPathDirectoryOrCreate)
		if !k.host.exists(socket) {
			k.warn("There is no socket at %s for %s yet.", socket, e.Key)
		}
	}
	m.apiserver = append(m.apiserver, mount)
	if !mountedAt(m.sidecar, mount.MountPath) {
		m.sidecar = append(m.sidecar, mount)
	}
	return nil
}

// operatorsMount returns the API server's deepest mount over path, leaving out
// those of an earlier installation. The volume is nil if there is none.
func (k *kubeadm) operatorsMount(path string) (mount corev1.VolumeMount, volume *corev1.Volume) {
	for _, candidate := range k.pod.Container.VolumeMounts {
		if !isOurs(candidate.Name) && within(path, candidate.MountPath) && len(candidate.MountPath) > len(mount.MountPath) {
			mount = candidate
		}
	}
	volumes := k.pod.Pod.Spec.Volumes
	if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }); i >= 0 {
		volume = &volumes[i]
	}
	return mount, volume
}
