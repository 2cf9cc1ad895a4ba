package install

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// expectServer stands in for the manifest that "kubeadm join" is going to write,
// as far as keyturn's mounts depend on it.
func (k *installer) expectServer() error {
	if kubelet := filepath.Join(filepath.Dir(filepath.Dir(k.Manifest)), "kubelet.conf"); k.host.exists(kubelet) {
		return fault.Errorf("this machine has joined a cluster, as %s shows, but has no %s", kubelet, k.Manifest).
			WithHint(`put the manifest back; only to join afresh, run "kubeadm reset" first, which erases this machine's etcd data and certificates`)
	}
	command := []string{"--client-ca-file=" + k.CertDir + "/ca.crt", "--service-account-signing-key-file=" + k.CertDir + "/sa.key"}
	k.server = standInServer(k.Manifest, command, "k8s-certs", k.CertDir)
	k.server.Container.VolumeMounts[0].ReadOnly = true
	k.servingCA = k.CertDir + "/ca.crt"
	return nil
}

// standInServer returns a Pod for an API server that has no manifest, so that its flags
// can be read in the usual way. It sees the machine's dir at the same path, as volume.
func standInServer(path string, command []string, volume, dir string) *staticpod.Manifest {
	return staticpod.FromPod(path, &corev1.Pod{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "kube-apiserver", Command: escapeAll(command...), VolumeMounts: []corev1.VolumeMount{{Name: volume, MountPath: dir}}}},
		Volumes:    []corev1.Volume{{Name: volume, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}},
	}})
}

// planJoin plans the files of a machine that has yet to join. "kubeadm reset"
// leaves keyturn's, and the API server must not start on that published file: the
// keys may have turned since. An old source would be taken for a local edit. The
// archive, the history and the member's ID stay.
func (k *installer) planJoin(context.Context) error {
	k.dir(k.StateDir, "for the archive and the control socket")
	k.dir(filepath.Dir(k.tree.kubeconfig()), "for keyturn's credentials")
	if !k.hasOwnKubeconfig() {
		k.clientCA = k.CertDir + "/ca.crt"
	}
	if err := k.planFirstPublish(); err != nil {
		return err
	}
	// The daemon starts before this machine's etcd, so it cannot tell that its state
	// is out of date, and would publish its last file again. Deleting state.json is
	// not enough, as it then takes that file from the history. It needs a blank one.
	statePath := filepath.Join(k.StateDir, "state.json")
	blank, err := json.Marshal(statedir.Record{Version: statedir.Version})
	if err != nil {
		return err
	}
	state, err := k.host.readIfThere(statePath)
	if err != nil {
		return err
	}
	hasPast := state != nil && !bytes.Equal(state, blank)
	if k.sharing && (hasPast || k.host.exists(k.publishedPath)) {
		k.setAside(k.sourcePath, "source")
	}
	k.setAside(filepath.Join(k.StateDir, "share.json"), "share")
	k.setAside(k.publishedPath, "published")
	if hasPast {
		k.keepCopy(statePath, "state")
	}
	if !bytes.Equal(state, blank) {
		k.secret(statePath, "the daemon's state, with no file published yet", blank)
	}
	k.next("Run \"kubeadm join --control-plane\". The API server starts once keyturn has published %s.", k.publishedPath)
	k.next("Then, for this member's own RBAC: keyturn install kubeadm --apply --wait")
	return nil
}

// setAside moves a file, if it is there, among the backups.
func (k *installer) setAside(path, what string) {
	if k.host.exists(path) {
		k.keepCopy(path, what)
		k.remove(path, "left from before this machine was reset")
	}
}

func (k *installer) keepCopy(path, what string) {
	backup := filepath.Join(k.tree.backups(), fmt.Sprintf("%s.%s%s", what, k.Now.UTC().Format("20060102T150405.000Z"), filepath.Ext(path)))
	k.add(Change{Action: Create, Path: backup, Summary: "a copy of " + path}, func(to string) error {
		data, err := k.host.read(path)
		if err != nil {
			return err
		}
		return statedir.WriteFile(to, data)
	})
}

// credentialsContainer returns the container that runs before keyturn on a
// machine that is joining. kubeadm writes the certificates and the manifest
// before it starts the kubelet, which retries a container that fails.
func (k *installer) credentialsContainer(m *mounts) corev1.Container {
	c := k.container(m)
	c.Name, c.Args = "credentials", nil
	c.LivenessProbe, c.ReadinessProbe = nil, nil
	c.Command = escapeAll(Binary, "install", "credentials", "--dir="+k.Dir, "--apiserver-manifest="+k.Manifest)
	c.VolumeMounts = nil
	for _, mount := range m.keyturn {
		mount.ReadOnly = mount.MountPath != filepath.Dir(k.tree.kubeconfig())
		c.VolumeMounts = append(c.VolumeMounts, mount)
	}
	return c
}

// Credentials returns what gives keyturn a certificate and a kubeconfig for the
// API server of a manifest, and nothing else. With the manifest moved away it
// keeps those that are there, so that keyturn still starts.
func Credentials(dir, manifest string, now time.Time) (*Plan, error) {
	if err := cleanPaths(&dir, &manifest); err != nil {
		return nil, err
	}
	s := &setup{Plan: newPlan(""), tree: tree(dir), common: Common{Now: now}}
	if !s.host.exists(manifest) && s.host.exists(s.tree.kubeconfig()) {
		return s.Plan, nil
	}
	var err error
	if s.server, err = s.host.loadManifest(manifest); err != nil {
		return nil, err
	}
	return s.Plan, s.planCredentials()
}
