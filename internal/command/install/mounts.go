package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// mounts are the volumes that keyturn defines, and who mounts them. keyturn sees
// each path where the machine has it, so that a command on the machine can use
// the paths that the daemon reports.
type mounts struct {
	volumes            []corev1.Volume
	apiserver, keyturn []corev1.VolumeMount
	// capabilities are what keyturn needs in order to use its mounts.
	capabilities []corev1.Capability
}

// extraRole marks the volumes that the operator has asked for.
const extraRole = "extra"

func isOurs(volume string) bool { return strings.HasPrefix(volume, Name+"-") }

func mountedAt(list []corev1.VolumeMount, path string) bool {
	return slices.ContainsFunc(list, func(m corev1.VolumeMount) bool { return filepath.Clean(m.MountPath) == filepath.Clean(path) })
}

// hostPath defines a volume, and returns a read-only mount of it.
func (m *mounts) hostPath(role, path string, kind corev1.HostPathType) corev1.VolumeMount {
	name := Name + "-" + role
	for n := 2; m.defines(name); n++ {
		name = Name + "-" + role + "-" + strconv.Itoa(n)
	}
	m.volumes = append(m.volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind},
	}})
	return corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true}
}

func (m *mounts) defines(name string) bool {
	return slices.ContainsFunc(m.volumes, func(v corev1.Volume) bool { return v.Name == name })
}

// volumesOf returns the volumes that some mounts use.
func (m *mounts) volumesOf(list []corev1.VolumeMount) []corev1.Volume {
	return slices.DeleteFunc(slices.Clone(m.volumes), func(v corev1.Volume) bool {
		return !slices.ContainsFunc(list, func(mount corev1.VolumeMount) bool { return mount.Name == v.Name })
	})
}

// show mounts a directory into keyturn. A missing one is created, because a
// volume that cannot be mounted would keep the whole Pod from starting.
func (m *mounts) show(role, dir string, writable bool) {
	if !mountedAt(m.keyturn, dir) {
		mount := m.hostPath(role, dir, corev1.HostPathDirectoryOrCreate)
		mount.ReadOnly = !writable
		m.keyturn = append(m.keyturn, mount)
	}
}

func (m *mounts) allow(capabilities ...corev1.Capability) {
	m.capabilities = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.capabilities, capabilities))))
}

func covered(list []corev1.VolumeMount, path string) bool {
	return slices.ContainsFunc(list, func(m corev1.VolumeMount) bool { return within(path, m.MountPath) })
}

func (k *installer) mounts() (*mounts, error) {
	m := &mounts{}
	m.show("live", filepath.Dir(k.publishedPath), true)
	m.apiserver = slices.Clone(m.keyturn)
	m.apiserver[0].ReadOnly = true
	if !k.Remove {
		if err := k.mountFiles(m); err != nil {
			return nil, err
		}
	}
	for _, e := range k.kmsEntries() {
		if err := k.mountSocket(m, e); err != nil {
			return nil, err
		}
	}
	for _, dir := range k.Mounts {
		if err := cleanPaths(&dir); err != nil {
			return nil, err
		}
		m.show(extraRole, dir, false)
	}
	return m, nil
}

func (k *installer) mountFiles(m *mounts) error {
	m.show("state", k.StateDir, true)
	if err := k.mountSource(m); err != nil {
		return err
	}
	m.show("credentials", filepath.Dir(k.tree.kubeconfig()), k.clientCA != "")
	if err := k.mountChanging(m, "manifests", k.Manifest); err != nil {
		return err
	}
	if hooks := flagValue(k.Args, "hooks"); hooks != "" {
		if err := cleanPaths(&hooks); err != nil {
			return err
		}
		k.mountFile(m, "hooks", hooks)
	}
	if k.sealsKeys() {
		k.mountFile(m, "recovery", k.recoveryKey)
	}
	k.mountFile(m, "pki", k.servingCA)
	if k.clientCA != "" {
		k.mountFile(m, "pki", k.clientCA)
		k.mountFile(m, "pki", filepath.Join(filepath.Dir(k.clientCA), filepath.Base(clientcert.KeyOf(k.host.path(k.clientCA)))))
	}
	for _, secret := range flagValues(slices.Concat(k.ownFlags(), k.Args), shareFlag) {
		if err := cleanPaths(&secret); err != nil {
			return err
		}
		k.mountFile(m, "secret", secret)
	}
	store, err := etcdOf(k.server)
	if err != nil {
		return err
	}
	for _, path := range []string{store.KeyFile, store.CertFile, store.CAFile} {
		k.mountFile(m, "pki", path)
	}
	return nil
}

// mountSource makes the source writable only if the daemon has to write it.
func (k *installer) mountSource(m *mounts) error {
	if !k.writesSource() {
		return k.mountChanging(m, "source", k.sourcePath)
	}
	if !k.writable(k.sourcePath) {
		return fault.Wrap(OptionError(fmt.Sprintf("to share or rotate %s, keyturn would have to write in %s", k.sourcePath, filepath.Dir(k.sourcePath)))).
			WithHint("copy it to a directory of its own, such as that of %s, and pass that with --config", k.tree.source())
	}
	m.show("source", filepath.Dir(k.sourcePath), true)
	if !k.host.ownedByRoot(k.sourcePath) {
		m.allow("CHOWN", "DAC_OVERRIDE", "FOWNER")
	}
	return nil
}

// writable reports whether keyturn may be allowed to write in a source's directory. It may
// not if that holds the certificates or the manifests, as it could then take over the machine.
func (k *installer) writable(source string) bool {
	ca, _ := k.server.File("client-ca-file")
	dir := filepath.Dir(source)
	return k.host.mountable(source) && !within(k.Manifest, dir) && !within(ca, dir) && !within(k.patchPath(), dir)
}

// mountChanging shows keyturn a file that it follows. Only a mount of the
// directory shows a file being replaced.
func (k *installer) mountChanging(m *mounts, role, path string) error {
	const ownDirectory = "keep it in a directory of its own, and not behind a link that leaves that"
	switch dir := filepath.Dir(path); {
	case k.host.mountable(path):
	case slices.Contains(k.mounted, dir):
		k.warn("keyturn can read all of %s, for the sake of %s. To show it less, copy the file to a directory of its own, and pass that with --config.", dir, path)
	default:
		return fault.Wrap(OptionError(fmt.Sprintf("keyturn cannot be shown %s by mounting its directory", path))).WithHint(ownDirectory)
	}
	m.show(role, filepath.Dir(path), false)
	k.allowReading(m, path)
	return nil
}

// mountFile shows keyturn a file, if there is one, and alone if its directory
// holds too much.
func (k *installer) mountFile(m *mounts, role, path string) {
	if path == "" {
		return
	}
	switch {
	case !k.host.mountable(path):
		if !mountedAt(m.keyturn, path) {
			m.keyturn = append(m.keyturn, m.hostPath(role, path, corev1.HostPathFile))
		}
	case !covered(m.keyturn, path):
		m.show(role, filepath.Dir(path), false)
	}
	k.allowReading(m, path)
}

// allowReading lets keyturn open another user's file, as the API server can.
// The mount is still read-only.
func (k *installer) allowReading(m *mounts, path string) {
	if k.host.needsDACOverride(path) {
		m.allow("DAC_OVERRIDE")
	}
}

// kmsEntries returns the plugins that the API server uses or is to use.
func (k *installer) kmsEntries() []config.Entry {
	var entries []config.Entry
	for _, file := range []*config.File{k.published, k.source} {
		if file != nil {
			entries = append(entries, file.KMSEntries()...)
		}
	}
	return entries
}

// mountSocket shows both containers a plugin's socket at the path that the
// config gives. A mount of the operator's is repeated in the patch, because an
// upgrade drops it unless kubeadm's own configuration has it.
func (k *installer) mountSocket(m *mounts, e config.Entry) error {
	socket, ok := kubeadm.Socket(e)
	if !ok || covered(m.apiserver, socket) {
		return nil
	}
	mount, volume := k.server.MountOver(socket)
	switch {
	case volume != nil && !isOurs(volume.Name):
		if volume.HostPath == nil && k.runsAs(OwnPod) {
			return fault.Errorf("the socket of %s is in the volume %q, which only the API server's Pod can mount", e.Key, volume.Name).
				WithHint("make that a hostPath volume, or use --layout=sidecar")
		}
		if volume.HostPath == nil {
			k.warn("kubeadm cannot record the volume %q, which has the socket of %s. Pass --patches to every upgrade.", volume.Name, e.Key)
		}
		if !m.defines(volume.Name) {
			m.volumes = append(m.volumes, *volume)
		}
	case volume == nil && slices.Contains(sharedDirs, filepath.Dir(socket)):
		return fault.Errorf("the API server has no mount for %s, the socket of %s, and %s is too much to mount", socket, e.Key, filepath.Dir(socket)).
			WithHint("give the plugin a directory of its own, such as /run/kms")
	default:
		mount = m.hostPath("kms", filepath.Dir(socket), corev1.HostPathDirectoryOrCreate)
		if !k.host.exists(socket) {
			k.warn("There is no socket at %s for %s yet.", socket, e.Key)
		}
	}
	m.apiserver = append(m.apiserver, mount)
	if !mountedAt(m.keyturn, mount.MountPath) {
		m.keyturn = append(m.keyturn, mount)
	}
	return nil
}
