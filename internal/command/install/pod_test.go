package install

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const vault = "{kms: {apiVersion: v2, name: vault, endpoint: 'unix:///run/kms/vault.sock'}}"

func (m machine) ownPod() *staticpod.Manifest {
	m.t.Helper()
	pod, err := staticpod.Read(m.root + ownPodPath)
	fx.Must(m.t, err)
	return pod
}

// recorded returns the apiServer of a ClusterConfiguration that has the plan's settings.
func recorded(t *testing.T, plan *KubeadmPlan) string {
	data, err := yaml.YAMLToJSON([]byte(plan.settings.Snippet()))
	fx.Must(t, err)
	return strings.TrimSuffix(strings.TrimPrefix(string(data), `{"apiServer":{`), "}}")
}

func sees(t *testing.T, pod *staticpod.Manifest, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if got, _ := pod.HostPath(path); got != path {
			t.Errorf("at %s, %s sees %q", path, pod.Container.Name, got)
		}
	}
}

func warnings(plan *Plan) string { return strings.Join(plan.Warnings, "\n") }

func TestOwnPod(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Common: Common{Recovery: exampleRecoveryKey(t)}})
	checkExample(t, "kubeadm/keyturn.yaml", m.read(ownPodPath))
	sees(t, m.ownPod(), ownSource, publishedPath, defaults.StateDir, defaults.Manifest, tree(defaults.Dir).kubeconfig(), "/etc/kubernetes/pki/etcd/ca.crt")
	if diff := cmp.Diff(render(t, "", m.root+defaults.Patches), m.read(defaults.Manifest)); diff != "" {
		t.Errorf("the manifest is not what kubeadm makes of the patch:\n%s", diff)
	}
	fx.Equal(t, "containers in the API server's Pod", len(m.pod().Pod.Spec.Containers), 1)
	if strings.Contains(m.read(defaults.Manifest), defaults.StateDir) {
		t.Error("the API server's Pod has keyturn's volumes")
	}

	upgrade := m.install(Kubeadm{Version: "v2.0.0"})
	if upgrade.Restarts || upgrade.OwnPod != Update || m.ownPod().Container.Image != "localhost/keyturn:v2.0.0" {
		t.Errorf("a newer keyturn gave %+v", upgrade)
	}
}

func TestRecordedSettingsSurviveAPlainUpgrade(t *testing.T) {
	m := newMachine(t, `extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/pki/enc.yaml}, {name: feature-gates, value: KMSv1=true}],
  extraVolumes: [{name: kms, hostPath: /var/run/plugin, mountPath: /kms}]`)
	m.write("/etc/kubernetes/pki/enc.yaml", configWith("{kms: {name: old, endpoint: 'unix:///kms/v1.sock'}}"))
	m.write(ownSource, configWith(vault))
	plan := m.install(Kubeadm{Layout: OwnPod})

	m.write(defaults.Manifest, render(t, recorded(t, plan), ""))
	server := m.pod()
	sees(t, server, publishedPath, "/run/kms/vault.sock")
	old, _ := server.HostPath("/kms/v1.sock")
	gate, _ := server.FeatureGate("KMSv1")
	if path, _ := server.EncryptionConfig(); path != publishedPath || !server.AutoReload() || old != "/var/run/plugin/v1.sock" || gate != "true" {
		t.Errorf("kubeadm rendered:\n%s", m.read(defaults.Manifest))
	}
	if again := m.install(Kubeadm{}); again.Restarts || again.OwnPod != "" {
		t.Errorf("after the upgrade, the installer restarts something: %+v", again.Changes)
	}
	// The record and the patch together are a Pod that the kubelet takes.
	m.install(Kubeadm{Layout: Sidecar, Share: new(false)})
	m.upgrade(recorded(t, plan))
	m.checkPod()
}

// Whichever change is the last to be made, the API server reads the published
// file, and the next run finishes with the operator's choices.
func TestChangeOfLayoutCanStopAnywhere(t *testing.T) {
	for from, to := range map[Layout]Layout{Sidecar: OwnPod, OwnPod: Sidecar} {
		m := newMachine(t, "")
		m.install(Kubeadm{Layout: from, Share: new(false), Listen: ":9999", Args: []string{"--auto-rewrite"}})
		for {
			plan, err := m.plan(Kubeadm{Layout: to})
			fx.Must(t, err)
			i := slices.IndexFunc(plan.Changes, func(c Change) bool { return !within(c.Path, tree(defaults.Dir).backups()) })
			if i < 0 {
				break
			}
			plan.Changes = plan.Changes[:i+1]
			fx.Must(t, plan.Apply(t.Context()))
			path, _ := m.pod().EncryptionConfig()
			fx.Equal(t, "the API server's config", path, publishedPath)
		}
		files := m.files()
		for path, want := range map[string]bool{ownPodPath: to == OwnPod, defaults.Manifest: to == Sidecar, defaults.Patches + "/" + PatchName: to == Sidecar} {
			has := strings.Contains(files[path], "--listen=:9999") && strings.Contains(files[path], "--auto-rewrite")
			fx.Equal(t, "whether "+path+" has keyturn, with --layout="+string(to), has, want)
		}
	}
}

func TestRemovingTheOwnPodRestartsNothing(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: OwnPod})
	plan := m.install(Kubeadm{Remove: true})
	if plan.Restarts || plan.OwnPod != Delete || host(m.root).exists(ownPodPath) {
		t.Errorf("changes: %+v", plan.Changes)
	}
}

func TestOwnPodCannotReachAnotherPodsVolume(t *testing.T) {
	m := newMachine(t, "")
	m.write(defaults.Patches+"/kube-apiserver0.yaml",
		"spec: {volumes: [{name: socket, emptyDir: {}}], containers: [{name: kube-apiserver, volumeMounts: [{name: socket, mountPath: /run/kms}]}]}")
	m.upgrade("")
	m.write(ownSource, configWith(vault))
	_, err := m.plan(Kubeadm{Layout: OwnPod})
	if err == nil || !strings.Contains(err.Error(), "--layout=sidecar") {
		t.Errorf("error = %v", err)
	}
	fx.Contains(t, warnings(m.install(Kubeadm{Layout: Sidecar}).Plan), `cannot record the volume "socket"`)
}

func TestEarlierSourceInASharedDirectoryStays(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar, Source: "/srv/keys/enc.yaml"})
	m.write("/etc/kubernetes/enc.yaml", m.read("/srv/keys/enc.yaml"))
	m.write(defaults.Manifest, strings.ReplaceAll(m.read(defaults.Manifest), "/srv/keys", "/etc/kubernetes"))
	fx.Contains(t, warnings(m.install(Kubeadm{Layout: OwnPod}).Plan), "can read all of /etc/kubernetes")
	sees(t, m.ownPod(), "/etc/kubernetes/enc.yaml")
}

func TestKubespray(t *testing.T) {
	const theirs = "/etc/kubernetes/pki/secrets_encryption.yaml"
	m := newMachine(t, encrypting(theirs, "/x", "/x"))
	m.write(theirs, configWith(staticKey))
	plan := m.install(Kubeadm{Layout: OwnPod})
	source, _ := m.ownPod().Flag("config")
	fx.Equal(t, "the source", source, ownSource)
	_, variables, _ := strings.Cut(readFile(t, "../../../examples/kubespray/keyturn.yml"), "---\n")
	fx.Contains(t, warnings(plan.Plan), "looks like kubespray's", forPasting(strings.TrimSpace(variables)))

	m.write(kubesprayConfig, "value: "+theirs)
	fx.Contains(t, warnings(m.install(Kubeadm{}).Plan), "looks like kubespray's")
	m.write(kubesprayConfig, "value: "+publishedPath)
	fx.Equal(t, "warnings once kubespray has the variables", warnings(m.install(Kubeadm{}).Plan), "")
}

func TestAnotherUsersEtcdKey(t *testing.T) {
	const key = "/etc/kubernetes/pki/apiserver-etcd-client.key"
	m := newMachine(t, "")
	m.write(key, "private")
	m.install(Kubeadm{Layout: OwnPod})
	fx.Equal(t, "capabilities for root's own files", len(m.ownPod().Container.SecurityContext.Capabilities.Add), 0)

	// Only root can give a file away. For anyone else it stays their own.
	want := "DAC_OVERRIDE"
	if err := os.Chown(m.root+key, 998, 998); err != nil {
		want = ""
	}
	m.install(Kubeadm{})
	var got string
	for _, capability := range m.ownPod().Container.SecurityContext.Capabilities.Add {
		got += string(capability)
	}
	fx.Equal(t, "capabilities", got, want)
}

func TestKubeconfigTrustsTheServingCA(t *testing.T) {
	const servingCA = "/etc/kubernetes/pki/server-ca.crt"
	m, kubeconfig := newMachine(t, ""), tree(defaults.Dir).kubeconfig()
	m.install(Kubeadm{Layout: Sidecar}) // with no serving certificate, it trusts the clients' CA
	ca := testenv.NewCA(t)
	serving, _ := ca.Issue("kube-apiserver")
	m.write("/etc/kubernetes/pki/apiserver.crt", readFile(t, serving))
	if _, err := m.plan(Kubeadm{}); err == nil || !strings.Contains(err.Error(), "neither the CA in /etc/kubernetes/pki/ca.crt nor one beside it") {
		t.Errorf("error = %v", err)
	}
	m.write(servingCA, readFile(t, ca.CertFile))
	m.install(Kubeadm{})
	fx.Contains(t, m.read(kubeconfig), "certificate-authority: "+servingCA, "tls-server-name: localhost")
	fx.Equal(t, "the CA in the sidecar", m.sidecarSees(servingCA), servingCA)
}
