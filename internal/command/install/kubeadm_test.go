package install

import (
	"crypto/tls"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// checkPod checks what must hold of every Pod with the sidecar, and returns it.
func (m machine) checkPod() corev1.Container {
	t := m.t
	t.Helper()
	pod := m.pod()
	if path, err := pod.EncryptionConfig(); path != publishedPath || err != nil || !pod.AutoReload() {
		t.Errorf("the API server reads %q (%v), reloading: %v", path, err, pod.AutoReload())
	}
	containers := pod.Pod.Spec.Containers
	server := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "kube-apiserver" })
	sidecar := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "keyturn" })
	if sidecar <= server {
		t.Fatalf("keyturn is container %d and kube-apiserver %d", sidecar, server)
	}
	volumes := map[string]bool{}
	for _, v := range pod.Pod.Spec.Volumes {
		if volumes[v.Name] {
			t.Errorf("volume %s is defined twice", v.Name)
		}
		volumes[v.Name] = true
	}
	for _, c := range containers {
		for i, mount := range c.VolumeMounts {
			if !volumes[mount.Name] || mountedAt(c.VolumeMounts[:i], mount.MountPath) {
				t.Errorf("%s: mount %+v has no volume, or is a duplicate", c.Name, mount)
			}
			mayWrite := c.Name == "keyturn" && (slices.Contains([]string{"keyturn-live", "keyturn-state", "keyturn-credentials"}, mount.Name))
			if isOurs(mount.Name) && mount.ReadOnly == mayWrite {
				t.Errorf("%s: mount %s has readOnly: %v", c.Name, mount.Name, mount.ReadOnly)
			}
		}
	}
	return containers[sidecar]
}

// sidecarSees returns the machine's path for one in the sidecar.
func (m machine) sidecarSees(path string) string {
	pod := m.pod()
	pod.Container = new(m.checkPod())
	host, _ := pod.HostPath(path)
	return host
}

func TestFirstInstallOnlyAddsAReader(t *testing.T) {
	m := newMachine(t, "")
	original := m.read(defaults.Manifest)
	plan := m.install(Kubeadm{Layout: Sidecar, Common: Common{Recovery: exampleRecoveryKey(t)}})
	if source, live := m.keys(ownSource), m.keys(publishedPath); source != "secretbox/key1 identity" || live != "identity secretbox/key1" {
		t.Errorf("source has %q and the published file %q", source, live)
	}
	for _, path := range []string{
		ownSource, publishedPath, defaults.StateDir, defaults.Manifest, tree(defaults.Dir).kubeconfig(), tree(defaults.Dir).certificate(),
		"/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/etcd/ca.crt", "/etc/kubernetes/pki/apiserver-etcd-client.key",
	} {
		if got := m.sidecarSees(path); got != path {
			t.Errorf("at %s the sidecar sees %q", path, got)
		}
	}
	if last := plan.Changes[len(plan.Changes)-1]; last.Path != defaults.Manifest || !plan.Restarts || !strings.Contains(last.Diff, "+    name: keyturn\n") {
		t.Errorf("the last change is %+v", last)
	}
	var backups int
	for path, content := range m.files() {
		if within(path, defaults.Dir+"/backup") && content == original {
			backups++
		}
		if filepath.Dir(path) == filepath.Dir(defaults.Manifest) && path != defaults.Manifest {
			t.Errorf("the kubelet would run %s", path)
		}
		if info, _ := os.Stat(m.root + path); within(path, defaults.Dir) && content != "" && info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
	if backups != 1 {
		t.Errorf("%d backups hold the original manifest", backups)
	}
	if diff := cmp.Diff(render(t, "", m.root+defaults.Patches), m.read(defaults.Manifest)); diff != "" {
		t.Errorf("the manifest is not what kubeadm makes of the patch:\n%s", diff)
	}
	checkExample(t, "kubeadm/patches/"+PatchName, m.read(defaults.Patches+"/"+PatchName))
	checkExample(t, "kubeadm/rbac.yaml", m.read(defaults.Dir+"/rbac.yaml"))
}

func TestPlanShowsNoKey(t *testing.T) {
	m := newMachine(t, "")
	m.write(ownSource, configWith(staticKey))
	shown, err := json.Marshal(m.install(Kubeadm{Layout: Sidecar}).Plan)
	fx.Must(t, err)
	if s := string(shown); strings.Contains(s, secret[:12]) || strings.Contains(s, "PRIVATE KEY") || !strings.Contains(s, "aescbc/old") {
		t.Errorf("the plan should name keys, and hold none:\n%s", s)
	}
}

func TestSourceInPlaceIsUsed(t *testing.T) {
	m := newMachine(t, "")
	source := configWith("{kms: {apiVersion: v2, name: vault, endpoint: 'unix:///run/kms/vault.sock'}}, " + staticKey)
	m.write(ownSource, source)
	m.install(Kubeadm{Layout: Sidecar})
	if m.read(ownSource) != source || m.keys(publishedPath) != "identity aescbc/old" {
		t.Errorf("the source was changed, or the published file has %q", m.keys(publishedPath))
	}
	if host, _ := m.pod().HostPath("/run/kms/vault.sock"); host != "/run/kms/vault.sock" || m.sidecarSees(host) != host {
		t.Error("the socket is not mounted in both containers")
	}
}

func TestAdoption(t *testing.T) {
	for name, c := range map[string]struct{ flag, hostPath, mountPath, file, source string }{
		"directory":       {"/enc/a.yaml", "/etc/kubernetes/enc", "/enc", "/etc/kubernetes/enc/a.yaml", "/etc/kubernetes/enc/a.yaml"},
		"single file":     {"/a.yaml", "/etc/kubernetes/enc.yaml", "/a.yaml", "/etc/kubernetes/enc.yaml", ownSource},
		"among manifests": {"/a.yaml", "/etc/kubernetes/manifests/enc.yaml", "/a.yaml", "/etc/kubernetes/manifests/enc.yaml", "/etc/kubernetes/manifests/enc.yaml"},
		"among certs":     {"/etc/kubernetes/pki/enc.yaml", "/x", "/x", "/etc/kubernetes/pki/enc.yaml", "/etc/kubernetes/pki/enc.yaml"},
		"in /etc":         {"/etc/enc.yaml", "/etc/enc.yaml", "/etc/enc.yaml", "/etc/enc.yaml", ownSource},
	} {
		t.Run(name, func(t *testing.T) {
			apiServer, content := encrypting(c.flag, c.hostPath, c.mountPath), configWith(staticKey)
			m := newMachine(t, apiServer)
			m.write(c.file, content)
			m.install(Kubeadm{Layout: Sidecar})
			if m.read(c.file) != content || m.read(c.source) != content || m.read(publishedPath) != content {
				t.Error("the config was not adopted byte for byte")
			}
			if n := strings.Count(m.read(defaults.Manifest), "--"+kubeadm.ConfigFlag+"="); n != 1 {
				t.Errorf("the manifest names %d configs", n)
			}
			for _, apiServer := range []string{apiServer, "", encrypting(publishedPath, filepath.Dir(publishedPath), filepath.Dir(publishedPath))} {
				m.upgrade(apiServer)
				if !slices.Contains(m.checkPod().Command, "--config="+c.source) || m.sidecarSees(c.source) != c.source {
					t.Errorf("after an upgrade with {%s}, the sidecar does not read %s", apiServer, c.source)
				}
				if plan, err := m.plan(Kubeadm{}); err != nil || len(plan.Changes) > 0 {
					t.Errorf("after an upgrade with {%s}, there is more to do: %v %+v", apiServer, err, plan)
				}
			}
			fx.Equal(t, "what the sidecar sees of admin.conf", m.sidecarSees("/etc/kubernetes/admin.conf"), "")
			m.install(Kubeadm{Remove: true})
		})
	}
}

func TestKMSMountAndGateSurviveAnUpgradeThatDropsThem(t *testing.T) {
	m := newMachine(t, `extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/pki/enc.yaml}, {name: feature-gates, value: KMSv1=true}],
  extraVolumes: [{name: kms, hostPath: /var/run/plugin, mountPath: /kms}]`)
	m.write("/etc/kubernetes/pki/enc.yaml", configWith(
		"{kms: {name: old, endpoint: 'unix:///kms/v1.sock'}}, {kms: {apiVersion: v2, name: abstract, endpoint: 'unix:///@kms'}}"))
	m.install(Kubeadm{Layout: Sidecar})
	m.upgrade("")
	server, _ := m.pod().HostPath("/kms/v1.sock")
	if sidecar := m.sidecarSees("/kms/v1.sock"); server != "/var/run/plugin/v1.sock" || sidecar != server {
		t.Errorf("the socket is %q for the API server and %q for the sidecar", server, sidecar)
	}
	if gate, _ := m.pod().FeatureGate("KMSv1"); gate != "true" {
		t.Errorf("KMSv1 = %q", gate)
	}
}

func TestOtherPatchesAndUnknownFieldsAreKept(t *testing.T) {
	m := newMachine(t, "")
	m.write(defaults.Patches+"/kube-apiserver0.yaml", "spec: {containers: [{name: proxy, image: proxy}, {name: kube-apiserver, args: [--v=2]}]}")
	m.upgrade("")
	m.write(defaults.Manifest, strings.Replace(m.read(defaults.Manifest), "\nspec:\n", "\nspec:\n  futureField: 9007199254740993\n", 1))
	m.install(Kubeadm{Layout: Sidecar})
	if !strings.Contains(m.read(defaults.Manifest), "futureField: 9007199254740993") {
		t.Error("an unknown field was lost")
	}
	m.upgrade("")
	m.checkPod()
	if v, _ := m.pod().Flag("v"); v != "2" || len(m.pod().Pod.Spec.Containers) != 3 {
		t.Errorf("the other patch was lost:\n%s", m.read(defaults.Manifest))
	}
}

func TestRepairAfterAnUpgradeWithoutPatches(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar, Source: "/srv/keys/a.yaml", Image: "example.test/keyturn:1", Listen: ":9999", Args: []string{"--auto-rewrite"}})
	installed := m.read(defaults.Manifest)
	m.write(publishedPath, configWith(staticKey)) // the daemon has moved on
	m.write(defaults.Manifest, render(t, "", ""))
	m.install(Kubeadm{})
	if diff := cmp.Diff(installed, m.read(defaults.Manifest)); diff != "" || m.keys(publishedPath) != "aescbc/old" {
		t.Errorf("the published file has %q, and the manifest differs by:\n%s", m.keys(publishedPath), diff)
	}
	sidecar := m.checkPod()
	if probe := sidecar.ReadinessProbe.HTTPGet; probe.Host != "127.0.0.1" || probe.Port.IntValue() != 9999 || sidecar.ImagePullPolicy != corev1.PullIfNotPresent {
		t.Errorf("sidecar = %+v", sidecar)
	}
}

func TestRunningAgainUpgradesAndClears(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar, Version: "v1.0.0", Args: []string{"--auto-rewrite"}})
	m.install(Kubeadm{Version: "v1.1.0+dirty", Args: []string{}})
	if c := m.checkPod(); c.Image != "localhost/keyturn:v1.1.0_dirty" || c.ImagePullPolicy != corev1.PullNever || len(c.Args) > 0 {
		t.Errorf("sidecar = %+v", c)
	}
}

func TestRemoveKeepsTheAPIServerOnThePublishedFile(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar})
	live := m.read(publishedPath)
	m.install(Kubeadm{Remove: true})
	if diff := cmp.Diff(render(t, "", m.root+defaults.Patches), m.read(defaults.Manifest)); diff != "" {
		t.Errorf("the manifest is not what kubeadm makes of the patch:\n%s", diff)
	}
	if path, _ := m.pod().EncryptionConfig(); path != publishedPath || m.read(publishedPath) != live || len(m.pod().Pod.Spec.Containers) != 1 {
		t.Errorf("the API server reads %q:\n%s", path, m.read(defaults.Manifest))
	}
	m.install(Kubeadm{Layout: Sidecar})
	m.checkPod()
}

func TestOddTextStaysText(t *testing.T) {
	m := newMachine(t, "")
	source, arg := `/srv/$(HOME) "a" #b/$$c.yaml`, `--member-name=$(HOSTNAME): {x}`
	m.install(Kubeadm{Layout: Sidecar, Source: source, Args: []string{arg}})
	m.upgrade("")
	c := m.checkPod()
	if c.Command[2] != `--config=/srv/$$(HOME) "a" #b/$$$$c.yaml` || c.Args[0] != `--member-name=$$(HOSTNAME): {x}` || m.sidecarSees(source) != source {
		t.Errorf("the command line is %q %q", c.Command, c.Args)
	}
}

func TestCertificateIsRenewedWithoutARestart(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar})
	path := m.root + tree(defaults.Dir).certificate()
	later := time.Now().AddDate(0, 7, 0)
	plan := m.install(Kubeadm{Common: Common{Now: later}})
	pair, err := tls.LoadX509KeyPair(path, path)
	fx.Must(t, err)
	if len(plan.Changes) != 1 || plan.Restarts || pair.Leaf.Subject.String() != "CN=keyturn" || pair.Leaf.NotAfter.Before(later.AddDate(0, 11, 0)) {
		t.Errorf("changes %+v gave %v until %v", plan.Changes, pair.Leaf.Subject, pair.Leaf.NotAfter)
	}
	ca := testenv.NewCA(t)
	m.write("/etc/kubernetes/pki/ca.crt", readFile(t, ca.CertFile))
	m.write("/etc/kubernetes/pki/ca.key", readFile(t, ca.KeyFile))
	if plan := m.install(Kubeadm{}); len(plan.Changes) != 1 {
		t.Errorf("a new CA gave the changes %+v", plan.Changes)
	}
}

func TestHooksFileIsMounted(t *testing.T) {
	m := newMachine(t, "")
	m.install(Kubeadm{Layout: Sidecar, Args: []string{"--hooks", "/srv/hooks/a.yaml"}})
	if got := m.sidecarSees("/srv/hooks/a.yaml"); got != "/srv/hooks/a.yaml" {
		t.Errorf("the sidecar sees %q", got)
	}
}

func TestNothingIsWrittenOutsideTheRoot(t *testing.T) {
	m, outside := newMachine(t, ""), t.TempDir()
	fx.Must(t, os.Symlink(outside, m.root+defaults.Patches))
	plan, err := m.plan(Kubeadm{})
	fx.Must(t, err)
	err = plan.Apply(t.Context())
	if entries, _ := os.ReadDir(outside); err == nil || len(entries) > 0 || host(m.root).exists(defaults.Dir) {
		t.Errorf("error = %v, after writing %v outside", err, entries)
	}
}

func TestExternalCA(t *testing.T) {
	m := newMachine(t, "")
	fx.Must(t, os.Remove(m.root+"/etc/kubernetes/pki/ca.key"))
	kubeconfig := tree(defaults.Dir).kubeconfig()
	if _, err := m.plan(Kubeadm{}); err == nil || !strings.Contains(err.Error(), kubeconfig) {
		t.Fatalf("error = %v, want one that says where to put a kubeconfig", err)
	}
	m.write(kubeconfig, "the operator's")
	m.install(Kubeadm{Layout: Sidecar})
	if m.read(kubeconfig) != "the operator's" {
		t.Error("the kubeconfig was replaced")
	}
}

func TestRBACFollowsTheResources(t *testing.T) {
	m := newMachine(t, "")
	m.write(ownSource, strings.Replace(configWith(staticKey), "[secrets]", `[secrets, configmaps, "*.apps", widgets.example.test]`, 1))
	var got []string
	for _, rule := range m.install(Kubeadm{Layout: Sidecar}).RBAC.objects[0].Rules {
		if slices.Contains(rule.Verbs, "update") {
			got = append(got, rule.APIGroups[0]+":"+strings.Join(rule.Resources, ","))
		}
	}
	if want := []string{":configmaps,secrets", "apps:*", "example.test:widgets"}; !slices.Equal(got, want) {
		t.Errorf("may update %q, want %q", got, want)
	}
}

func TestRefusals(t *testing.T) {
	const adopted = "/etc/kubernetes/enc/a.yaml"
	original := render(t, encrypting(adopted, "/etc/kubernetes/enc", "/etc/kubernetes/enc"), "")
	edit := func(from, to string) func(machine) {
		return func(m machine) { m.write(defaults.Manifest, strings.ReplaceAll(original, from, to)) }
	}
	put := func(path, content string) func(machine) { return func(m machine) { m.write(path, content) } }
	for want, c := range map[string]struct {
		options Kubeadm
		arrange func(machine)
	}{
		"does not exist":                             {options: Kubeadm{Manifest: "/none/kube-apiserver.yaml"}},
		"not an absolute path":                       {options: Kubeadm{Source: "a.yaml"}},
		"not printable":                              {options: Kubeadm{Args: []string{"--member-name=a\nb"}}},
		"are one file":                               {options: Kubeadm{Source: publishedPath}},
		"inside the manifests":                       {options: Kubeadm{Dir: "/etc/kubernetes/manifests/keyturn"}},
		"not the name of an image":                   {options: Kubeadm{Image: "a b"}},
		"which the probes need":                      {options: Kubeadm{Listen: "127.0.0.1:0"}},
		"directory of its own, and":                  {options: Kubeadm{Share: new(false), Source: "/etc/a.yaml"}},
		"must be pod or sidecar":                     {options: Kubeadm{Layout: "beside"}},
		"but not keyturn's":                          {arrange: put(ownPodPath, "{kind: Pod, spec: {containers: [{name: other}]}}")},
		"need --layout=pod":                          {options: Kubeadm{Layout: Sidecar, Share: new(true)}},
		"contradicts --share-secret":                 {options: Kubeadm{Share: new(false), Args: []string{"--share-secret=/srv/secret"}}},
		"would have to write in /etc/kubernetes/pki": {options: Kubeadm{Share: new(true), Source: "/etc/kubernetes/pki/a.yaml"}},
		"nor a source to publish it from": {options: Kubeadm{Share: new(false)}, arrange: func(m machine) {
			m.write(defaults.Manifest, strings.ReplaceAll(strings.ReplaceAll(original, adopted, publishedPath), "/etc/kubernetes/enc", filepath.Dir(publishedPath)))
		}},
		"--provider only shapes":  {options: Kubeadm{Common: Common{Provider: config.Secretbox}}},
		"--resources only shapes": {options: Kubeadm{Common: Common{Provider: config.AESCBC, Resources: []string{"secrets", "configmaps"}}}},
		"nothing to remove":       {options: Kubeadm{Remove: true}},
		"no --etcd-servers":       {arrange: edit("--etcd-servers", "--other")},
		"host's network":          {arrange: edit("hostNetwork: true", "hostNetwork: false")},
		"does not run as root":    {arrange: edit("    seccompProfile:", "    runAsUser: 998\n    seccompProfile:")},
		"no hostPath volume":      {arrange: edit("config="+adopted, "config=/in/the/image.yaml")},
		"cannot adopt":            {arrange: put(adopted, "secret: "+secret)},
		"a different config":      {arrange: put(publishedPath, configWith("{identity: {}}"))},
		"too much to mount":       {arrange: put(ownSource, configWith("{kms: {apiVersion: v2, name: a, endpoint: 'unix:///run/a.sock'}}, "+staticKey))},
		"behind a link": {options: Kubeadm{Share: new(false), Source: "/srv/a.yaml"}, arrange: func(m machine) {
			fx.Must(m.t, os.Mkdir(m.root+"/srv", 0o700))
			fx.Must(m.t, os.Symlink(".."+adopted, m.root+"/srv/a.yaml"))
		}},
	} {
		t.Run(want, func(t *testing.T) {
			m := machine{t: t, root: t.TempDir()}
			m.write(defaults.Manifest, original)
			m.write(adopted, configWith(staticKey))
			m.write(tree(defaults.Dir).kubeconfig(), "the operator's")
			if c.arrange != nil {
				c.arrange(m)
			}
			_, err := m.plan(c.options)
			if err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), m.root, ""), want) || strings.Contains(err.Error(), secret) {
				t.Errorf("error = %v", err)
			}
		})
	}
}
