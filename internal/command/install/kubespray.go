package install

import (
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
)

// kubesprayConfig is the ClusterConfiguration that kubespray renders on each
// run, and uploads in place of the cluster's.
const kubesprayConfig = "/etc/kubernetes/kubeadm-config.yaml"

// isKubesprays reports whether an encryption config is the one that kubespray
// writes on each run, with one key of a fixed name. It cannot be the source.
func isKubesprays(path string) bool { return filepath.Base(path) == "secrets_encryption.yaml" }

// warnOfKubespray warns until kubespray's own rendering names the published file.
func (k *installer) warnOfKubespray() {
	current, _ := k.currentConfig()
	rendered, _ := k.host.readIfThere(kubesprayConfig)
	stale := len(rendered) > 0 && !strings.Contains(string(rendered), k.publishedPath)
	if !stale && !isKubesprays(current) && !isKubesprays(k.sourcePath) {
		return
	}
	k.warn("This machine looks like kubespray's. Its next run would take the API server off the published file, "+
		"and after a rotation that leaves Secrets unreadable. Once every machine is installed, put this in a file of its own among its group_vars:\n%s",
		forPasting(kubesprayVariables(k.result.settings)))
}

func kubesprayVariables(s kubeadm.Settings) string {
	variables := struct {
		Encrypt bool              `json:"kube_encrypt_secret_data"`
		Args    map[string]string `json:"kube_kubeadm_apiserver_extra_args"`
		Volumes []kubeadm.Volume  `json:"apiserver_extra_volumes"`
		Gates   []string          `json:"kube_apiserver_feature_gates,omitempty"`
	}{Args: map[string]string{kubeadm.ConfigFlag: s.Config, kubeadm.ReloadFlag: "true"}}
	for _, v := range s.Volumes {
		v.PathType = "" // kubespray does not pass it on
		variables.Volumes = append(variables.Volumes, v)
	}
	if s.KMSv1 {
		variables.Gates = []string{kubeadm.KMSv1Gate(nil)}
	}
	data, _ := yaml.Marshal(variables) // these types always encode
	return strings.TrimSpace(string(data))
}
