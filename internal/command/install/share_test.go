package install

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const saKey = "/etc/kubernetes/pki/sa.key"

func writes(c corev1.Container) string {
	var names []string
	for _, mount := range c.VolumeMounts {
		if !mount.ReadOnly {
			names = append(names, mount.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestShare(t *testing.T) {
	const adopted = "/etc/kubernetes/pki/enc.yaml"
	m := newMachine(t, encrypting(adopted, "/x", "/x"))
	m.write(adopted, configWith(staticKey))
	m.install(Kubeadm{})
	pod := m.ownPod()
	fx.Equal(t, "the secret", strings.Join(pod.List(shareFlag), " "), saKey)
	fx.Equal(t, "what keyturn writes", writes(*pod.Container), "keyturn-live keyturn-state keyturn-source keyturn-credentials")
	fx.Equal(t, "the source, away from the certificates", m.read(ownSource), configWith(staticKey))
	sees(t, pod, saKey, ownSource)

	m.install(Kubeadm{Args: []string{"--share-secret=/srv/new/secret", "--share-secret", saKey}})
	fx.Equal(t, "the operator's secrets", strings.Join(m.ownPod().List(shareFlag), " "), "/srv/new/secret "+saKey)
	sees(t, m.ownPod(), "/srv/new/secret")

	m.install(Kubeadm{Share: new(false), Args: []string{}})
	fx.Equal(t, "secrets with sharing off", len(m.ownPod().List(shareFlag)), 0)
	fx.Equal(t, "what keyturn writes", writes(*m.ownPod().Container), "keyturn-live keyturn-state keyturn-credentials")
}

func TestAScheduleMayWriteTheSource(t *testing.T) {
	schedule := []string{"--rotate-every=90d", "--auto-rewrite"}
	m := newMachine(t, "")
	plan := m.install(Kubeadm{Share: new(false), Args: schedule})
	fx.Equal(t, "what keyturn writes", writes(*m.ownPod().Container), "keyturn-live keyturn-state keyturn-source keyturn-credentials")
	fx.Contains(t, strings.Join(plan.Next, "\n"), "keyturn wait --for=rewritten")

	m = serviceMachine(t)
	m.installService(Systemd{ServerUnit: "kube-apiserver", Share: new(false), Args: schedule})
	fx.Contains(t, m.read(UnitPath), "ReadWritePaths="+defaults.Dir+"/live "+defaults.Dir+"/source "+defaults.Dir+"/credentials\n")
}

func TestJoinAfterAReset(t *testing.T) {
	m := newMachine(t, "")
	first := m.install(Kubeadm{})
	const state, generations, archived = defaults.StateDir + "/state.json", defaults.StateDir + "/share.json", defaults.StateDir + "/archive/a.yaml"
	for _, path := range []string{state, generations, archived} {
		m.write(path, "what was in "+path)
	}
	old := []string{m.read(publishedPath), m.read(ownSource), m.read(state), m.read(generations)}
	fx.Must(t, os.Remove(m.root+defaults.Manifest))
	m.write("/etc/kubernetes/kubelet.conf", "")
	if _, err := m.plan(Kubeadm{Common: Common{Join: true}}); err == nil || !strings.Contains(err.Error(), "has joined a cluster") {
		t.Errorf("with the manifest only moved away, error = %v", err)
	}
	for _, path := range []string{"/etc/kubernetes/kubelet.conf", ownPodPath} {
		fx.Must(t, os.Remove(m.root+path))
	}

	m.install(Kubeadm{Common: Common{Join: true}, Mounts: []string{"/run/kms"}, Args: []string{"--auto-rewrite"}})
	for path, content := range m.files() {
		if slices.Contains([]string{publishedPath, ownSource, generations, defaults.Manifest}, path) {
			t.Errorf("%s is there", path)
		}
		old = slices.DeleteFunc(old, func(s string) bool { return s == content })
	}
	fx.Equal(t, "files that were not kept", len(old), 0)
	fx.Contains(t, m.read(archived), archived)
	pod := m.ownPod()
	sees(t, pod, saKey, "/etc/kubernetes/pki/etcd/ca.crt", defaults.Manifest, "/run/kms/a.sock")
	fx.Equal(t, "what the first container writes", writes(pod.Pod.Spec.InitContainers[0]), "keyturn-credentials")

	// kubeadm joins, and keyturn has yet to publish.
	m.write(defaults.Manifest, render(t, recorded(t, first), ""))
	if plan := m.install(Kubeadm{}); plan.Restarts || plan.Partial || host(m.root).exists(ownSource) || host(m.root).exists(publishedPath) {
		t.Errorf("the installer did the daemon's work: %+v", plan.Changes)
	}
	m.write(ownSource, configWith(staticKey))
	m.write(publishedPath, configWith(staticKey))
	if plan := m.install(Kubeadm{Common: Common{Join: true}}); plan.Restarts || plan.RBAC == nil || m.read(publishedPath) != configWith(staticKey) {
		t.Errorf("on a machine that has joined: %+v", plan.Changes)
	}
	fx.Contains(t, m.read(ownPodPath), "--share-secret="+saKey, "--auto-rewrite", "/run/kms")
}

// A daemon that remembers a published file puts it back while etcd is away, as it
// is during a join.
func TestAfterAJoinTheDaemonRemembersNoPublishedFile(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{})
	open := func() *statedir.Dir {
		dir, err := statedir.Open(m.root+defaults.StateDir, m.root+publishedPath)
		fx.Must(t, err)
		return dir
	}
	old := []byte(m.read(publishedPath))
	dir := open()
	fx.Must(t, dir.Put(old))
	fx.Must(t, dir.Log(statedir.Event{Time: time.Now(), Kind: statedir.Published, Hash: config.Hash(old)}))
	dir.Close()
	dir = open()
	fx.Equal(t, "what it remembers before the join", dir.Record().Published, config.Hash(old))
	dir.Close()

	fx.Must(t, os.Remove(m.root+defaults.Manifest))
	m.install(Kubeadm{Common: Common{Join: true}})
	dir = open()
	defer dir.Close()
	fx.Equal(t, "what it remembers", dir.Record().Published, "")
}

func TestJoinWithoutSharingNeedsASource(t *testing.T) {
	m := machine{t: t, root: t.TempDir()}
	if _, err := m.plan(Kubeadm{Common: Common{Join: true}, Share: new(false)}); err == nil || !strings.Contains(err.Error(), "copy a member's source") {
		t.Errorf("error = %v", err)
	}
	m.write(ownSource, configWith(vault))
	m.write(publishedPath, configWith(staticKey))
	m.install(Kubeadm{Common: Common{Join: true}, Share: new(false)})
	m.write(defaults.Manifest, render(t, "", m.root+defaults.Patches))
	sees(t, m.pod(), publishedPath, "/run/kms/vault.sock")
	fx.Equal(t, "the source", m.read(ownSource), configWith(vault))
	fx.Equal(t, "whether the old published file is in place", host(m.root).exists(publishedPath), false)
	sees(t, m.ownPod(), "/run/kms/vault.sock")
}

func TestServiceJoins(t *testing.T) {
	m := serviceMachine(t)
	m.installService(Systemd{Common: Common{Join: true}, ServerUnit: "kube-apiserver"})
	fx.Contains(t, m.read(UnitPath), "--share-secret=/srv/pki/sa.key", "ReadWritePaths="+defaults.Dir+"/live "+defaults.Dir+"/source "+defaults.Dir+"/credentials\n")
	if host(m.root).exists(ownSource) || host(m.root).exists(publishedPath) || !host(m.root).exists(tree(defaults.Dir).kubeconfig()) {
		t.Error("the installer should make the credentials, and leave the configs to the daemon")
	}

	m.write(publishedPath, configWith(staticKey))
	again := m.installService(Systemd{Common: Common{Join: true}, ServerUnit: "kube-apiserver"})
	fx.Contains(t, strings.Join(again.Warnings, "\n"), "its keys may have been retired")
	fx.Equal(t, "the published file", m.read(publishedPath), configWith(staticKey))
}
