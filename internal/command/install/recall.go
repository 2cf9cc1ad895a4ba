package install

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// recall fills the empty options from an earlier installation, so that running
// the command again to renew or upgrade changes nothing else.
func (k *installer) recall() error {
	earlier, layout, err := k.earlier()
	if err != nil || earlier == nil {
		return err
	}
	k.Layout = cmp.Or(k.Layout, layout)
	command := unescapeAll(earlier.Command)
	k.Source = cmp.Or(k.Source, flagValue(command, "config"))
	k.StateDir = cmp.Or(k.StateDir, flagValue(command, "state-dir"))
	k.Listen = cmp.Or(k.Listen, flagValue(command, "listen"))
	k.recoveryKey = flagValue(command, recoveryFlag)
	if published := flagValue(command, "publish"); published != "" {
		k.Dir = cmp.Or(k.Dir, filepath.Dir(filepath.Dir(published)))
	}
	if layout == OwnPod || !k.joining { // a reset leaves the patch, which says nothing of the cluster now
		k.Share = cmp.Or(k.Share, new(flagValue(command, shareFlag) != ""))
	}
	if !isImported(earlier.Image) { // an imported image is named after this binary's version
		k.Image = cmp.Or(k.Image, earlier.Image)
	}
	k.earlierArgs = unescapeAll(earlier.Args)
	keepMounts := k.Mounts == nil
	for _, mount := range earlier.VolumeMounts {
		k.mounted = append(k.mounted, mount.MountPath)
		if keepMounts && strings.HasPrefix(mount.Name, Name+"-"+extraRole) {
			k.Mounts = append(k.Mounts, mount.MountPath)
		}
	}
	return nil
}

// earlier returns keyturn's container as it was last installed, or nil. After an
// upgrade without the patch, only the patch remembers a sidecar.
func (k *installer) earlier() (*corev1.Container, Layout, error) {
	pod, err := k.podIn(k.ownPodPath())
	if err != nil {
		return nil, "", err
	}
	own := pod.Spec.Containers
	if i := slices.IndexFunc(own, isKeyturn); i >= 0 {
		return &own[i], OwnPod, nil
	}
	if len(own) > 0 {
		return nil, "", fault.Errorf("%s is a Pod, but not keyturn's", k.ownPodPath()).WithHint("give that file another name")
	}
	patched, err := k.podIn(k.patchPath())
	if err != nil {
		return nil, "", err
	}
	containers := slices.Concat(k.server.Pod.Spec.Containers, patched.Spec.Containers)
	if i := slices.IndexFunc(containers, isKeyturn); i >= 0 {
		return &containers[i], Sidecar, nil
	}
	return nil, "", nil
}

// podIn returns an empty Pod if there is no such file.
func (k *installer) podIn(path string) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	data, err := k.host.readIfThere(path)
	_ = yaml.Unmarshal(data, pod) // a damaged file recalls nothing, and is replaced
	return pod, err
}
