package install

import (
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var update = flag.Bool("update", false, "rewrite the files under examples/")

const (
	secret        = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LTAxMjM="
	staticKey     = "{aescbc: {keys: [{name: old, secret: " + secret + "}]}}"
	publishedPath = defaults.Dir + "/live/encryption.yaml"
	ownSource     = defaults.Dir + "/source/encryption.yaml"
	ownPodPath    = "/etc/kubernetes/manifests/keyturn.yaml"
)

func configWith(providers string) string {
	return "# the operator's own\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n" +
		"resources:\n- resources: [secrets]\n  providers: [" + providers + "]\n"
}

// machine is a control-plane machine's file system, in a temporary directory.
type machine struct {
	t    *testing.T
	root string
	// noRecoveryKey keeps a first installation that names no recovery key from being given "none".
	noRecoveryKey bool
}

// newMachine has real kubeadm write the manifest. apiServer is that field of
// its ClusterConfiguration.
func newMachine(t *testing.T, apiServer string) machine {
	t.Helper()
	m := machine{t: t, root: t.TempDir()}
	ca := testenv.NewCA(t)
	m.write("/etc/kubernetes/pki/ca.crt", readFile(t, ca.CertFile))
	m.write("/etc/kubernetes/pki/ca.key", readFile(t, ca.KeyFile))
	m.write("/etc/hostname", "cp1\n")
	m.write(defaults.Manifest, render(t, apiServer, ""))
	return m
}

// render returns the manifest that kubeadm would write in an init or an upgrade.
func render(t *testing.T, apiServer, patches string) string {
	t.Helper()
	dir := t.TempDir()
	settings := testenv.WriteFile(t, "kubeadm.yaml", `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: cp1, criSocket: "unix://`+dir+`/none.sock"}
patches: {directory: "`+patches+`"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
apiServer: {`+apiServer+`}
`)
	cmd := exec.Command(testenv.Tool(t, "kubeadm"), "init", "phase", "control-plane", "apiserver", "--dry-run", "--config", settings)
	cmd.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("kubeadm: %v\n%s", err, out)
	}
	return readFile(t, filepath.Join(dir, "kube-apiserver.yaml"))
}

// encrypting is the ClusterConfiguration of an API server that reads a config
// through a mount.
func encrypting(flag, hostPath, mountPath string) string {
	return `extraArgs: [{name: encryption-provider-config, value: "` + flag + `"}], ` +
		`extraVolumes: [{name: enc, hostPath: "` + hostPath + `", mountPath: "` + mountPath + `", readOnly: true}]`
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	fx.Must(t, err)
	return string(data)
}

func (m machine) read(path string) string {
	m.t.Helper()
	return readFile(m.t, m.root+path)
}

func (m machine) write(path, content string) {
	m.t.Helper()
	fx.Must(m.t, os.MkdirAll(filepath.Dir(m.root+path), 0o755))
	fx.Must(m.t, os.WriteFile(m.root+path, []byte(content), 0o600))
}

// files returns the content of every file, and "" for every directory.
func (m machine) files() map[string]string {
	files := map[string]string{}
	fx.Must(m.t, filepath.WalkDir(m.root, func(path string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, m.root)
		if files[name] = ""; err == nil && d.Type().IsRegular() {
			files[name] = m.read(name)
		}
		return err
	}))
	return files
}

// plan also checks that planning writes nothing.
func (m machine) plan(o Kubeadm) (*KubeadmPlan, error) {
	m.t.Helper()
	o.Root = m.root
	if !o.Recovery.Made() && !m.noRecoveryKey && !host(m.root).exists(defaults.Patches+"/"+PatchName) {
		o.Recovery.None = true
	}
	if o.Now.IsZero() {
		o.Now = time.Now()
	}
	before := m.files()
	plan, err := o.Plan(m.t.Context())
	if diff := cmp.Diff(before, m.files()); diff != "" {
		m.t.Errorf("planning changed files:\n%s", diff)
	}
	return plan, err
}

// install also checks that there is then nothing left to do, even for a run
// that repeats no option.
func (m machine) install(o Kubeadm) *KubeadmPlan {
	m.t.Helper()
	plan, err := m.plan(o)
	fx.Must(m.t, err)
	fx.Must(m.t, plan.Apply(m.t.Context()))
	again, err := m.plan(Kubeadm{Common: Common{Join: o.Join, Now: o.Now}, Remove: o.Remove, Version: o.Version})
	fx.Must(m.t, err)
	if len(again.Changes) > 0 || again.Restarts || again.OwnPod != "" {
		m.t.Errorf("a second run would make changes: %+v", again.Changes)
	}
	return plan
}

// upgrade replaces the manifest as "kubeadm upgrade --patches" does.
func (m machine) upgrade(apiServer string) {
	m.t.Helper()
	m.write(defaults.Manifest, render(m.t, apiServer, m.root+defaults.Patches))
}

func (m machine) pod() *staticpod.Manifest {
	m.t.Helper()
	pod, err := staticpod.Read(m.root + defaults.Manifest)
	fx.Must(m.t, err)
	return pod
}

func (m machine) keys(path string) string {
	m.t.Helper()
	f, err := config.Open(m.root + path)
	fx.Must(m.t, err)
	var names []string
	for _, key := range f.Shape().Keys("secrets") {
		names = append(names, key.String())
	}
	return strings.Join(names, " ")
}

func checkExample(t *testing.T, path, want string) {
	t.Helper()
	path = filepath.Join("../../../examples", path)
	if *update {
		fx.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		fx.Must(t, os.WriteFile(path, []byte(want), 0o644))
	}
	if diff := cmp.Diff(want, readFile(t, path)); diff != "" {
		t.Errorf("%s is out of date; run this test with -update:\n%s", path, diff)
	}
}
