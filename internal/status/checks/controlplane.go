package checks

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func (s *subject) checkNodes(ctx context.Context) (string, error) {
	if s.API == nil {
		return "", errNoAPI
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var nodes corev1.NodeList
	if err := s.API.Get(ctx, "/api/v1/nodes?labelSelector=node-role.kubernetes.io%2Fcontrol-plane", &nodes); err != nil {
		return "", apiError(err)
	}
	if len(nodes.Items) == 0 {
		return "", notApplicable("the cluster has no control-plane Nodes")
	}
	var unready []string
	for _, node := range nodes.Items {
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			unready = append(unready, node.Name)
		}
	}
	if len(unready) > 0 {
		return "", fault.Errorf("not Ready: %s", strings.Join(unready, ", ")).
			WithHint(`a rotation waits for every API server; "kubectl describe node" says what is wrong`)
	}
	return text.Count(len(nodes.Items), "Node") + " Ready", nil
}

// etcd is not among them, because it may run elsewhere.
var components = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

func (s *subject) checkStaticPods(context.Context) (string, error) {
	dir := s.ManifestDir
	if s.Manifest != nil {
		dir = filepath.Dir(s.Manifest.Path)
	}
	entries, err := os.ReadDir(dir)
	if err != nil && s.Manifest != nil {
		return "", err
	}

	// The kubelet goes by content, and reads every file that is not hidden.
	files := map[string][]string{}
	var kubeadm bool
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if m, err := staticpod.Read(filepath.Join(dir, entry.Name())); err == nil {
			component := cmp.Or(m.Pod.Labels["component"], m.Pod.Name)
			files[component] = append(files[component], entry.Name())
			kubeadm = kubeadm || (m.Pod.Labels["tier"] == "control-plane" && slices.Contains(components, component))
		}
	}
	var found, missing []string
	for _, component := range components {
		switch names := files[component]; len(names) {
		case 0:
			missing = append(missing, component)
		case 1:
			found = append(found, component)
		default:
			return "", fault.Errorf("%s defines %s more than once, in %s, and the kubelet may run either", dir, component, strings.Join(names, " and ")).
				WithHint("keep backups in another directory")
		}
	}
	if len(found) == 0 {
		return "", notApplicable("no control-plane static Pods were found on this machine")
	}
	if kubeadm && len(missing) > 0 {
		return "", fault.Errorf("%s has no valid manifest for %s", dir, strings.Join(missing, " or ")).
			WithHint(`"kubeadm init phase control-plane" writes them`)
	}
	return dir + " has " + strings.Join(found, ", "), nil
}
