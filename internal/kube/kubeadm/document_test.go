package kubeadm

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var settings = Settings{
	Config: "/live/a.yaml", KMSv1: true,
	Volumes: []Volume{{Name: "keys", HostPath: "/live", MountPath: "/live", ReadOnly: true, PathType: "DirectoryOrCreate"}},
}

func TestAddTo(t *testing.T) {
	const volume = `  - hostPath: /live
    mountPath: /live
    name: keys
    pathType: DirectoryOrCreate
    readOnly: true
`
	for name, c := range map[string]struct{ version, before, after string }{
		"an empty v1beta4": {v1beta4, "apiServer: {}\n", `apiServer:
  extraArgs:
  - name: encryption-provider-config
    value: /live/a.yaml
  - name: encryption-provider-config-automatic-reload
    value: "true"
  - name: feature-gates
    value: KMSv1=true
  extraVolumes:
` + volume},
		"a v1beta4 with the operator's own": {v1beta4, `apiServer:
  certSANs: ["1e3"]
  extraArgs:
  - {name: feature-gates, value: "kube:KMSv1=false,kube:Other=true"}
  - {name: encryption-provider-config, value: /old/a.yaml}
  - {name: v, value: "2"}
  extraVolumes: [{name: keys, hostPath: /old, mountPath: /old}, {name: wrong, hostPath: /old, mountPath: /live/}]
`, `apiServer:
  certSANs:
  - "1e3"
  extraArgs:
  - name: feature-gates
    value: kube:Other=true,kube:KMSv1=true
  - name: encryption-provider-config
    value: /live/a.yaml
  - name: v
    value: "2"
  - name: encryption-provider-config-automatic-reload
    value: "true"
  extraVolumes:
  - hostPath: /old
    mountPath: /old
    name: keys
` + strings.Replace(volume, "keys", "keys-2", 1)},
		"v1beta3": {v1beta3, "apiServer: {timeoutForControlPlane: 4m0s, extraArgs: {v: '2', encryption-provider-config: /old}}\n", `apiServer:
  extraArgs:
    encryption-provider-config: /live/a.yaml
    encryption-provider-config-automatic-reload: "true"
    feature-gates: KMSv1=true
    v: "2"
  extraVolumes:
` + volume + "  timeoutForControlPlane: 4m0s\n"},
	} {
		t.Run(name, func(t *testing.T) {
			rest := "apiVersion: " + c.version + "\nfutureField: 9007199254740993\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.0\n"
			after, err := settings.AddTo(c.before + rest)
			fx.Must(t, err)
			if diff := cmp.Diff(c.after+rest, after); diff != "" {
				t.Error(diff)
			}
			again, err := settings.AddTo("# untouched\n" + after)
			fx.Must(t, err)
			fx.Equal(t, "a second edit", again, "# untouched\n"+after)
			if !settings.In(render(t, after)) {
				t.Error("the Pod that kubeadm renders lacks the settings")
			}
		})
	}
}

func render(t *testing.T, document string) *staticpod.Manifest {
	dir := t.TempDir()
	file := testenv.WriteFile(t, "kubeadm.yaml", document+`---
apiVersion: `+strings.Fields(strings.SplitAfter(document, "apiVersion:")[1])[0]+`
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: cp1, criSocket: "unix://`+dir+`/none.sock"}
`)
	cmd := exec.Command(testenv.Tool(t, "kubeadm"), "init", "phase", "control-plane", "apiserver", "--dry-run", "--config", file)
	cmd.Env = []string{"KUBEADM_INIT_DRYRUN_DIR=" + dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("kubeadm: %v\n%s", err, out)
	}
	server, err := staticpod.Read(dir + "/kube-apiserver.yaml")
	fx.Must(t, err)
	return server
}

func TestDocumentsThatAreLeftAlone(t *testing.T) {
	for document, want := range map[string]string{
		"":                              `apiVersion is ""`,
		"apiVersion: kubeadm.k8s.io/v2": "knows only v1beta3 and v1beta4",
		"apiVersion: " + v1beta4 + "\napiServer: {extraArgs: {v: '2'}}": "extraArgs: ",
		"[": "yaml",
	} {
		if _, err := settings.AddTo(document); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error = %v", document, err)
		}
	}
}
