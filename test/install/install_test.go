package install_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/kube/readiness"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

var patience = "--timeout=" + testenv.Patience.String()

// TestKubeadmMachine follows one machine from its first start to encrypted
// Secrets. Each step builds on the last.
func TestKubeadmMachine(t *testing.T) {
	c := newCluster(t)
	c.keyturn(0, []string{"recovery-key", c.recoveryKey})
	for _, step := range []func(){
		c.refusesANewKeyOverCiphertext,
		c.refusesANewKeyWhileItsPeersAreUnknown,
		c.refusesARestartThatWouldLoseAKey,
		c.waitsForTheControlPlane,
		c.waitsForPods,
		c.printsSettingsThatCanBePasted,
		c.needsTheImage,
		c.refusesASecondKeyBesideAnotherServersConfig,
		c.installsAndWaits,
		c.recordsOnceEveryMachineIsInstalled,
		c.passesOverAStaleMirror,
		c.acceptsWhatKubeadmRenders,
		c.encryptsWithItsOwnRightsAlone,
		c.datesItsOwnKey,
		c.warnsOfWhatItHasOutgrown,
		c.renewsAnExpiredCertificate,
		c.aSecondMachineFetchesTheSource,
		c.explainsATimeout,
	} {
		if step(); t.Failed() {
			return
		}
	}
}

// keyturn runs a command, and checks its status and that it prints each of want.
func (c *cluster) keyturn(status int, args []string, want ...string) (stdout string) {
	c.t.Helper()
	stdout, stderr, got := testenv.Run(c.t, args...)
	if got != status || slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(stdout+stderr, s) }) {
		c.t.Fatalf("keyturn %s: status %d, want %d and %q:\n%s%s", args, got, status, want, stdout, stderr)
	}
	return stdout
}

func (c *cluster) waitFor(what string, flags ...string) []string {
	own := map[string][]string{"restart": {"--node-name=" + node}, "control-plane": {"--kubelet-healthz-port=" + c.kubeletPort}}
	return append([]string{
		"wait", "--for=" + what, "--apiserver-manifest=" + c.manifest,
	}, append(own[what], flags...)...)
}

func (c *cluster) waitsForTheControlPlane() {
	t := c.t
	// The wait begins with everything down.
	wait := testenv.Start(t, testenv.Keyturn(t), c.waitFor("control-plane", patience)...)
	c.syncAPIServer()
	if wait.Exited() {
		t.Fatalf("the wait ended with two components down:\n%s", wait.Output())
	}
	c.start(c.pod("kube-controller-manager").Spec.Containers[0])
	c.start(c.pod("kube-scheduler").Spec.Containers[0])
	if status := wait.Wait(); status != 0 {
		t.Fatalf("status %d:\n%s", status, wait.Output())
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"} {
		if !strings.Contains(wait.Output(), "ok     "+name+" ") {
			t.Errorf("no line for %s:\n%s", name, wait.Output())
		}
	}
}

func (c *cluster) waitsForPods() {
	args := c.waitFor("control-plane", "--kubeconfig="+c.admin, "--pod-selector=component=kube-apiserver", "--kubelet-healthz-port=0")
	c.untilItExplains(args, "kube-apiserver-cp1 is Pending", "try: kubectl")
	c.mustDo(http.MethodPatch, pods+"/kube-apiserver-cp1/status", `{"status": {"phase": "Running"}}`)
	var report struct {
		OK         bool
		Components []struct{ Name string }
	}
	fx.Must(c.t, json.Unmarshal([]byte(c.keyturn(0, append(args, patience, "-o=json"))), &report))
	if got := fmt.Sprint(report); got != "{true [{kube-apiserver} {kube-controller-manager} {kube-scheduler} {pods}]}" {
		c.t.Errorf("report = %s", got)
	}
}

// untilItExplains runs a wait that cannot succeed. On a busy machine a short
// one may end before any answer, so it is repeated.
func (c *cluster) untilItExplains(args []string, want ...string) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		out := c.keyturn(1, append(slices.Clone(args), "--timeout=1s"))
		if slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(out, s) }) {
			return fmt.Errorf("want %q in:\n%s", want, out)
		}
		return nil
	})
}

// install gives each run the flags that can take effect in it. Until a run asks for sharing, keyturn is a sidecar.
func (c *cluster) install(flags ...string) []string {
	var own []string
	if !slices.Contains(flags, "--remove") {
		own = append(own, "--listen="+c.listen, "--cri-socket="+c.runtime.socket, "--recovery-key="+c.recoveryKey+".pub")
	}
	if !slices.Contains(flags, "--remove") && !slices.Contains(flags, "--share") {
		own = append(own, "--layout=sidecar")
	}
	if slices.Contains(flags, "--wait") {
		own = append(own, "--kubelet-healthz-port="+c.kubeletPort)
	}
	return slices.Concat([]string{
		"install", "kubeadm", "--apiserver-manifest=" + c.manifest, "--patches=" + c.dir + "/patches", "--dir=" + c.dir + "/keyturn",
		"--state-dir=" + c.dir + "/state", "--kubeconfig=" + c.admin, "--node-name=" + node, patience,
	}, own, flags)
}

// The settings go from standard error into a ConfigMap as "kubectl edit" shows one, and from there to kubeadm.
func (c *cluster) printsSettingsThatCanBePasted() {
	t := c.t
	_, stderr, _ := testenv.Run(t, c.install("--kubeconfig=")...)
	printed := regexp.MustCompile(`(?m)^ +apiServer:\n(?: .*\n)+`).FindString(stderr)
	var configMap struct{ Data map[string]string }
	fx.Must(t, yaml.Unmarshal([]byte("data:\n  ClusterConfiguration: |\n    apiVersion: kubeadm.k8s.io/v1beta4\n    kind: ClusterConfiguration\n"+
		"    kubernetesVersion: v1.34.0\n"+printed), &configMap))
	dir := t.TempDir()
	settings := testenv.WriteFile(t, "kubeadm.yaml", configMap.Data["ClusterConfiguration"]+`---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: cp1, criSocket: "unix://`+dir+`/none.sock"}`)
	cmd := exec.Command(testenv.Tool(t, "kubeadm"), "init", "phase", "control-plane", "apiserver", "--dry-run", "--config", settings)
	cmd.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("kubeadm: %v\n%s", err, out)
	}
	server, err := staticpod.Read(dir + "/kube-apiserver.yaml")
	fx.Must(t, err)
	path, err := server.EncryptionConfig()
	fx.Must(t, err)
	fx.Equal(t, "the config of the rendered server", path, c.dir+"/keyturn/live/encryption.yaml")
}

func (c *cluster) refusesANewKeyOverCiphertext() {
	const path = "/registry/secrets/default/from-before-an-upgrade"
	c.etcd.Put(path, []byte("k8s:enc:secretbox:v1:key1:"+strings.Repeat("x", 64)))
	c.keyturn(1, c.install("--apply"), "etcd holds 1 object (secrets) under secretbox/key1", "pass it with --config")
	// A source with another secret under that name does no better.
	c.keyturn(0, []string{"init", c.dir + "/another.yaml"})
	c.keyturn(1, c.install("--apply", "--config="+c.dir+"/another.yaml"), "etcd holds 1 object")
	c.etcd.DeletePrefix(path)
}

func (c *cluster) refusesANewKeyWhileItsPeersAreUnknown() {
	const ledger = "/keyturn/ledger/registry"
	c.etcd.Put(ledger, []byte("damaged"))
	c.keyturn(3, c.install("--apply", "--share"), "no key was made, because another machine may have made one")
	c.etcd.DeletePrefix(ledger)
}

func (c *cluster) refusesARestartThatWouldLoseAKey() {
	const path = "/registry/secrets/default/only-in-the-cache"
	t := c.t
	plugin, err := kmstest.Start(kmstest.Config{Socket: c.dir + "/pki/kms.sock", KeyID: "1"})
	fx.Must(t, err)
	defer plugin.Stop()
	file, err := kms.Parse([]byte("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n" +
		"resources: [{resources: [secrets], providers: [{kms: {apiVersion: v2, name: vault, endpoint: '" + plugin.Endpoint() + "'}}]}]\n"))
	fx.Must(t, err)
	fx.Must(t, os.WriteFile(c.dir+"/pki/kms.yaml", file.Bytes(), 0o600))
	set, err := kms.Load(t.Context(), file)
	fx.Must(t, err)
	defer set.Close()
	stored, err := set.TransformerForResource(schema.GroupResource{Resource: "secrets"}).
		TransformToStorage(t.Context(), []byte(`{"kind": "Secret", "apiVersion": "v1"}`), value.DefaultContext(path))
	fx.Must(t, err)
	c.etcd.Put(path, stored)
	defer c.etcd.DeletePrefix(path)

	manifest := "--apiserver-manifest=" + testenv.WriteFile(t, "kube-apiserver.yaml",
		strings.Replace(c.pristine, "    - --etcd-servers", "    - --encryption-provider-config="+c.dir+"/pki/kms.yaml\n    - --etcd-servers", 1))
	c.keyturn(1, c.install(manifest, "--apply"), "is not on this machine") // it gets as far as the image
	plugin.SetKeyID("2")
	plugin.SetMinKeyID("2")
	c.keyturn(1, c.install(manifest, "--apply"), "no longer decrypts 1 stored object", "do not restart the API server")
}

func (c *cluster) refusesASecondKeyBesideAnotherServersConfig() {
	other := c.pod("kube-apiserver")
	other.Spec.Containers[0].Args = []string{"--encryption-provider-config=/theirs.yaml"}
	c.mustDo(http.MethodPost, pods, strings.ReplaceAll(c.mirror(other), node, "cp2"))
	c.keyturn(1, c.install("--apply"), "no key was made, because the API server on cp2 has an encryption config")
	c.mustDo(http.MethodDelete, pods+"/kube-apiserver-cp2?gracePeriodSeconds=0", "")
}

// The mirror Pod of an earlier machine of this name must not give the hash that a restart is told by.
func (c *cluster) passesOverAStaleMirror() {
	t := c.t
	c.mustDo(http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "`+node+`"}}`)
	admin, err := connect.APIServer(nil, c.admin, "")
	fx.Must(t, err)
	defer admin.Close()
	running := c.pod("kube-apiserver")
	running.Name = "rejoined"
	stale := running.DeepCopy()
	stale.Spec.Containers[0].Args = []string{"--from-before"}
	c.mustDo(http.MethodPost, pods, c.mirror(stale))
	mirror := readiness.MirrorPod{API: admin, Component: "rejoined", Node: node}

	got := make(chan string, 1)
	go func() {
		hash, _ := mirror.AwaitHash(t.Context(), running)
		got <- hash
	}()
	time.Sleep(time.Second) // for it to see the stale one
	c.mustDo(http.MethodDelete, pods+"/rejoined-"+node+"?gracePeriodSeconds=0", "")
	c.mustDo(http.MethodPost, pods, c.mirror(running.DeepCopy()))
	want, err := mirror.Hash(t.Context())
	fx.Must(t, err)
	fx.Equal(t, "the hash", <-got, want)
	for _, path := range []string{"/api/v1/nodes/" + node, pods + "/rejoined-" + node + "?gracePeriodSeconds=0"} {
		c.mustDo(http.MethodDelete, path, "")
	}
}

func (c *cluster) datesItsOwnKey() {
	out, _, _ := testenv.Run(c.t, "report", "--state-dir="+c.dir+"/state", "--max-key-age=90d", "-o=json")
	fx.Contains(c.t, out, `"ageBasis": "history"`)
}

// The daemon starts on a certificate that ran out while it was stopped, and then needs no restart.
func (c *cluster) renewsAnExpiredCertificate() {
	t := c.t
	path := c.dir + "/keyturn/credentials/client.pem"
	ca, err := clientcert.LoadCA(c.dir + "/pki/ca.crt")
	fx.Must(t, err)
	expired, err := clientcert.Issue(ca, time.Now().AddDate(-2, 0, 0))
	fx.Must(t, err)
	c.running["keyturn"].Kill()
	fx.Must(t, os.WriteFile(path, expired, 0o600))
	c.start(c.pod("kube-apiserver").Spec.Containers[1])
	testenv.Eventually(t, func() error { return unless(clientcert.Lasts(path, ca.Leaf, time.Now()), "it is not renewed") })
	testenv.Eventually(t, func() error {
		out, _, _ := testenv.Run(t, "status", "--state-dir="+c.dir+"/state", "-o=json")
		return unless(strings.Contains(out, "PremisesHold") && !strings.Contains(out, "expired"), out)
	})
}

func (c *cluster) needsTheImage() {
	c.keyturn(0, c.install("--timeout=0"), "is not on this machine", "Nothing was changed")
	c.keyturn(1, c.install("--apply"), "is not on this machine", "skopeo copy")
	c.keyturn(1, c.install("--apply", "--image=registry.test/keyturn:1"), "cannot be pulled: no such registry")
	c.keyturn(3, c.install("--apply", "--cri-socket="+c.dir+"/none.sock"), "cannot ask the container runtime")
	c.keyturn(2, c.install("--apply", "--image-file="+c.dir+"/none.tar"), "--image-file", "no such file")
	c.keyturn(2, c.install("--apply", "--image-file="+c.manifest, "--cri-socket="), "needs a container runtime")
	c.keyturn(2, c.install("--apply", "--image-file="+c.manifest, "--image=registry.test/keyturn:1"), "not both")
	c.runtime.imported.Store(true) // the next step checks that no file was written
}

func (c *cluster) installsAndWaits() {
	t := c.t
	c.mustDo(http.MethodPost, "/api/v1/namespaces/default/secrets", `{"metadata": {"name": "old"}, "stringData": {"a": "from before"}}`)
	unchanged := func() bool { return read(t, c.manifest) == c.pristine }
	args := c.install()
	c.keyturn(0, args, "+    name: keyturn\n", "Nothing was changed")
	c.keyturn(2, append(args, "--apply", "--", "--auto-rewirte"), "unknown flag: --auto-rewirte")
	c.keyturn(3, append(args, "--apply", "--wait", "--node-name=other"), "pass --node-name")
	if _, err := os.Stat(c.dir + "/keyturn"); err == nil || !unchanged() {
		t.Fatal("files were written")
	}

	restart := testenv.Start(t, testenv.Keyturn(t), c.waitFor("restart", "--kubeconfig="+c.admin, patience)...)
	testenv.Eventually(t, func() error { return unless(strings.Contains(restart.Output(), "Waiting"), restart.Output()) })
	install := testenv.Start(t, testenv.Keyturn(t), c.install("--apply", "--wait", "--", "--drain=1s")...)
	testenv.Eventually(t, func() error { return unless(!unchanged() || install.Exited(), "the manifest is unchanged") })
	if install.Exited() || restart.Exited() {
		t.Fatalf("a wait ended before the restart:\n%s%s", install.Output(), restart.Output())
	}
	c.syncAPIServer()
	if install.Wait() != 0 || restart.Wait() != 0 || strings.Contains(install.Output(), "+    name: keyturn") {
		t.Fatalf("a wait failed, or --apply printed the diff:\n%s%s", install.Output(), restart.Output())
	}
	fx.Contains(t, install.Output(), "Done. Next:", "the recovery key's private half. It opens", "keyturn wait --for=rewritten")
	c.keyturn(0, c.install("--apply", "--wait", "-v=1"), "ok     keyturn ")
	c.keyturn(0, c.install("--apply", "--wait"), "Nothing to change", "there is no such ConfigMap", "name: keyturn-live", "pinned_images")
}

func (c *cluster) recordsOnceEveryMachineIsInstalled() {
	c.mustDo(http.MethodPost, configMaps, `{"metadata": {"name": "kubeadm-config"}, "data": {"Other": "kept",
		"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta4\nclusterName: mine\nkind: ClusterConfiguration\n"}}`)
	for _, name := range []string{node, "cp2"} {
		c.mustDo(http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "`+name+`", "labels": {"node-role.kubernetes.io/control-plane": ""}}}`)
	}
	c.mustDo(http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "worker"}}`)
	c.keyturn(0, c.install("--apply"), "until keyturn is on cp2 too", "Nothing to change")
	fx.Contains(c.t, c.warnings(time.Now()), "ClusterConfiguration lacks", `run "keyturn install kubeadm --apply"`)

	c.mustDo(http.MethodPost, pods, strings.ReplaceAll(c.mirror(c.pod("kube-apiserver")), node, "cp2"))
	c.keyturn(0, c.install(), "update kube-system/kubeadm-config", "+    name: keyturn-live", "Nothing was changed")
	c.keyturn(0, c.install("--apply", "--kubeconfig="), "left as it is", "Nothing to change")
	c.keyturn(0, c.install("--remove"), "--remove does not change it")
	c.keyturn(0, c.install("--apply", "--root=/"), "left as it is")
	fx.Contains(c.t, c.warnings(time.Now()), "ClusterConfiguration lacks")
	c.keyturn(0, c.install("--apply"), "update kube-system/kubeadm-config")
	c.keyturn(0, c.install("--apply"), "Nothing to change")
	fx.Contains(c.t, c.mustDo(http.MethodGet, configMaps+"/kubeadm-config", ""), "clusterName: mine", `"Other":"kept"`, c.dir+"/keyturn/live/encryption.yaml")
	fx.Equal(c.t, "warnings", c.warnings(time.Now()), "")

	for _, path := range []string{"/api/v1/nodes/" + node, "/api/v1/nodes/cp2", pods + "/kube-apiserver-cp2?gracePeriodSeconds=0"} {
		c.mustDo(http.MethodDelete, path, "")
	}
}

// warnings returns the faults that the daemon would find, with its own rights.
func (c *cluster) warnings(now time.Time, configs ...*config.File) string {
	cluster, err := connect.Options{Manifest: c.manifest, Kubeconfig: c.dir + "/keyturn/credentials/keyturn.conf"}.Open()
	fx.Must(c.t, err)
	defer cluster.Close()
	var faults []string
	for name, finding := range (checks.Installation{Configs: configs, Now: now}).Probe(c.t.Context(), cluster) {
		if finding.Verdict == status.False {
			faults = append(faults, finding.Message+"; "+finding.Hint)
		}
		fx.Equal(c.t, name+" could not be checked: "+finding.Message, finding.Verdict == status.Unknown, false)
	}
	return strings.Join(faults, "\n")
}

func (c *cluster) warnsOfWhatItHasOutgrown() {
	source, err := config.Open(c.dir + "/keyturn/source/encryption.yaml")
	fx.Must(c.t, err)
	fx.Equal(c.t, "warnings after nine months", c.warnings(time.Now().AddDate(0, 9, 0), source), "")
	fx.Contains(c.t, c.warnings(time.Now().AddDate(0, 0, 340), source), "certificate expires on", `run "keyturn install kubeadm --apply"`)

	grown, err := config.Parse([]byte(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- {resources: [events], providers: [{identity: {}}]}
- resources: [secrets, configmaps, "*.apps"]
  providers: [{kms: {apiVersion: v2, name: vault, endpoint: "unix://` + c.dir + `/kms/vault.sock"}}]
`))
	fx.Must(c.t, err)
	fx.Contains(c.t, c.warnings(time.Now(), source, grown),
		"does not let it rewrite *.apps, configmaps; run", "the API server has no mount for "+c.dir+"/kms/vault.sock, the socket of kms-v2/vault; run")
}

func unless(ok bool, complaint string) error {
	if ok {
		return nil
	}
	return errors.New(complaint)
}

func (c *cluster) acceptsWhatKubeadmRenders() {
	dir := c.t.TempDir()
	c.render(dir)
	rendered, err := staticpod.Read(dir + "/kube-apiserver.yaml")
	fx.Must(c.t, err)
	if c.mirror(rendered.Pod.DeepCopy()) != c.mirror(c.pod("kube-apiserver")) {
		c.t.Error("kubeadm renders another Pod than the installed one")
	}
	rendered.Pod.Name = "dry-run"
	accepted := c.mustDo(http.MethodPost, pods+"?dryRun=All&fieldValidation=Strict", c.mirror(rendered.Pod))
	if !strings.Contains(accepted, `"name":"keyturn"`) {
		c.t.Errorf("the accepted Pod has no sidecar: %s", accepted)
	}

	// No container ran, so check that one would have seen what the sidecar used.
	rendered.Container = &rendered.Pod.Spec.Containers[1]
	etcd := c.etcd.Config()
	paths := []string{etcd.CAFile, etcd.CertFile, etcd.KeyFile, c.dir + "/pki/ca.crt"}
	for _, arg := range rendered.Container.Command {
		if _, path, ok := strings.Cut(arg, "=/"); ok {
			paths = append(paths, "/"+path)
		}
	}
	for _, path := range paths {
		if host, _ := rendered.HostPath(path); host != path {
			c.t.Errorf("at %s the sidecar would see %q", path, host)
		}
	}
}

func (c *cluster) encryptsWithItsOwnRightsAlone() {
	t := c.t
	source, state := c.dir+"/keyturn/source/encryption.yaml", "--state-dir="+c.dir+"/state"
	kubeconfig := c.dir + "/keyturn/credentials/keyturn.conf"
	c.keyturn(0, []string{"wait", "--for=published", state, patience})
	c.start(c.pod("kube-apiserver").Spec.Containers[0]) // sooner than its own poll
	c.keyturn(0, []string{"wait", "--for=rewritten", state, patience})
	if stored := c.etcd.Get("/registry/secrets/default/old"); !bytes.HasPrefix(stored, []byte("k8s:enc:secretbox:v1:key1:")) {
		t.Errorf("the Secret is stored as %.30q", stored)
	}
	c.awaitAPIServer()
	if got := c.mustDo(http.MethodGet, "/api/v1/namespaces/default/secrets/old", ""); !strings.Contains(got, "ZnJvbSBiZWZvcmU=") {
		t.Errorf("the Secret reads %s", got)
	}
	c.keyturn(0, []string{"check", source, "--apiserver-manifest=" + c.manifest, "--kubeconfig=" + kubeconfig})
	c.keyturn(0, []string{"preflight", "--apiserver-manifest=" + c.manifest, "--kubeconfig=" + kubeconfig}, "seen in etcd under secretbox/key1")

	hostname, err := os.Hostname()
	fx.Must(t, err)
	own := announce.ConfigMapName(hostname)
	testenv.Eventually(t, func() error { // the daemon creates it
		_, err := c.do(kubeconfig, http.MethodPut, configMaps+"/"+own, `{"metadata": {"name": "`+own+`"}}`)
		return err
	})
	_, err = c.do(kubeconfig, http.MethodPost, "/api/v1/namespaces/kube-system/events", `{"metadata": {"name": "a"}, "involvedObject": {"namespace": "kube-system"}}`)
	fx.Must(t, err)
	for _, request := range [][2]string{
		{http.MethodPut, configMaps + "/kubeadm-config"},
		{http.MethodGet, "/api/v1/configmaps"}, {http.MethodPost, pods}, {http.MethodDelete, "/api/v1/namespaces/default/secrets/old"},
	} {
		if _, err := c.do(kubeconfig, request[0], request[1], "{}"); !strings.Contains(fmt.Sprint(err), "403 Forbidden") {
			t.Errorf("the sidecar's %s: %v", request, err)
		}
	}
}

// The second machine is this one again, with files of its own. Its API server is
// never started.
func (c *cluster) aSecondMachineFetchesTheSource() {
	t := c.t
	c.keyturn(0, c.install("--apply", "--share"))
	c.start(c.pod("keyturn").Spec.Containers[0])

	dir := testenv.SocketDir(t)
	manifest, pod := dir+"/manifests/kube-apiserver.yaml", dir+"/manifests/keyturn.yaml"
	fx.Must(t, os.Mkdir(dir+"/manifests", 0o700))
	fx.Must(t, os.WriteFile(manifest, []byte(c.pristine), 0o600))
	second := func(flags ...string) []string {
		return c.install(slices.Concat([]string{
			"--apiserver-manifest=" + manifest, "--patches=" + dir + "/patches", "--dir=" + dir + "/keyturn", "--state-dir=" + dir + "/state",
			"--listen=" + testenv.Addr(t), "--kubeconfig=", "--apply",
		}, flags, []string{"--", "--member-name=cp2"})...)
	}
	c.keyturn(1, second(), "no key was made, because keyturn runs on")
	install := testenv.Start(t, testenv.Keyturn(t), second("--share")...)
	var own *staticpod.Manifest
	testenv.Eventually(t, func() (err error) { own, err = staticpod.Read(pod); return err })
	fx.Equal(t, "whether the manifest is unchanged before the first publish", read(t, manifest) == c.pristine, true)
	daemon := testenv.Start(t, testenv.Keyturn(t), slices.Concat(own.Container.Command[1:], own.Container.Args)...)
	if install.Wait() != 0 {
		t.Fatalf("%s\n%s", install.Output(), daemon.Output())
	}
	const source = "/keyturn/source/encryption.yaml"
	fx.Equal(t, "whether the sources are the same", read(t, dir+source) == read(t, c.dir+source), true)
	fx.Contains(t, read(t, manifest), "--encryption-provider-config="+dir+"/keyturn/live/encryption.yaml")
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return string(data)
}

func (c *cluster) explainsATimeout() {
	c.running["kube-scheduler"].Kill()
	c.untilItExplains(c.waitFor("control-plane"),
		"ok     kube-apiserver", "FAILED kube-scheduler", "connection refused", "try: crictl ps -a --name kube-scheduler", "try: journalctl")
	c.untilItExplains(c.waitFor("restart", "--kubeconfig="+c.admin), "has not taken up a changed manifest")
}
