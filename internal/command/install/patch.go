package install

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// PatchName sorts after the usual names, so kubeadm applies this patch last.
const PatchName = "kube-apiserver_keyturn+strategic.yaml"

const patchHeader = `# Written by "keyturn install kubeadm", for "kubeadm upgrade --patches". The API
# server's flags are in args, where they follow, and so override, whatever
# kubeadm puts in command.
`

// podPatch is a strategic-merge patch. Unlike a JSON patch it finds things by
// name, so it is right whether or not the Pod already has the flags and mounts,
// and whatever other patches have added.
type podPatch struct {
	Spec specPatch `json:"spec"`
}

type specPatch struct {
	// Order keeps the sidecar from becoming the Pod's first and default container.
	Order      []named            `json:"$setElementOrder/containers,omitempty"`
	Containers []corev1.Container `json:"containers"`
	Volumes    []corev1.Volume    `json:"volumes"`
}

type named struct {
	Name string `json:"name"`
}

func (k *installer) patchPath() string { return filepath.Join(k.Patches, PatchName) }

func (k *installer) patch(m *mounts) ([]byte, error) {
	apiserver := corev1.Container{Name: k.server.Container.Name, Args: k.apiserverArgs(), VolumeMounts: m.apiserver}
	spec := specPatch{Containers: []corev1.Container{apiserver}, Volumes: m.volumesOf(m.apiserver)}
	if k.runsAs(Sidecar) {
		spec.Order = []named{{apiserver.Name}, {Name}}
		spec.Containers = append(spec.Containers, k.container(m))
		spec.Volumes = m.volumes
	}
	return json.Marshal(podPatch{spec})
}

// apiserverArgs repeats the args that are already there, since a patch can
// only replace the list. kubeadm itself sets none.
func (k *installer) apiserverArgs() []string {
	gate := "--feature-gates=" + kubeadm.KMSv1Gate(k.server.List("feature-gates"))
	args := slices.DeleteFunc(withoutEncryptionFlags(k.server.Container.Args), func(arg string) bool { return arg == gate })
	if len(args) > 0 {
		k.warn("The API server has args of its own, which the patch repeats. Run this command again if you change them.")
	}
	args = append(args, escapeAll("--"+kubeadm.ConfigFlag+"="+k.publishedPath, "--"+kubeadm.ReloadFlag+"=true")...)
	if slices.Contains(k.server.Container.Args, gate) || slices.ContainsFunc(k.kmsEntries(), func(e config.Entry) bool { return e.Key.Provider == config.KMSv1 }) {
		args = append(args, gate)
	}
	return args
}

func withoutEncryptionFlags(args []string) []string {
	var kept []string
	for i := 0; i < len(args); i++ {
		switch name, _, attached := strings.Cut(args[i], "="); {
		case name == "--"+kubeadm.ConfigFlag && !attached:
			i++
		case name != "--"+kubeadm.ConfigFlag && name != "--"+kubeadm.ReloadFlag:
			kept = append(kept, args[i])
		}
	}
	return kept
}

// planPatch plans the patch, and returns it as JSON.
func (k *installer) planPatch(m *mounts) ([]byte, error) {
	patch, err := k.patch(m)
	if err != nil {
		return nil, err
	}
	patchYAML, err := yaml.JSONToYAML(patch)
	if err != nil {
		return nil, err
	}
	return patch, k.file(k.patchPath(), "the patch for kubeadm", append([]byte(patchHeader), patchYAML...), 0o600)
}

// planServer plans the manifest that kubeadm would render with the patch.
func (k *installer) planServer(patch []byte) error {
	original, err := k.host.read(k.Manifest)
	if err != nil {
		return err
	}
	patched, pod, err := k.applyPatch(original, patch)
	if err != nil {
		return fmt.Errorf("patching %s: %w", k.Manifest, err)
	}
	k.result.settings = kubeadm.SettingsOf(staticpod.FromPod(k.Manifest, pod), k.kmsEntries())
	if k.isUpToDate(pod) {
		return nil
	}
	backup := filepath.Join(k.tree.backups(), fmt.Sprintf("%s.%s.%.8s",
		filepath.Base(k.Manifest), k.Now.UTC().Format("20060102T150405Z"), strings.TrimPrefix(config.Hash(original), "sha256:")))
	k.secret(backup, "the manifest as it is now", original)
	if k.runsAs(Sidecar) {
		k.next("Pass --patches %s to every \"kubeadm upgrade\", which otherwise removes the sidecar. With --layout=pod there is no such need.", text.ShellWord(k.Patches))
	}
	k.result.Restarts = true
	return k.file(k.Manifest, "the kubelet restarts the API server when this changes", patched, 0o600)
}

// isUpToDate reports whether the API server's Pod is as good as the one wanted. One
// that kubeadm has rendered with the same settings is not worth a restart.
func (k *installer) isUpToDate(wanted *corev1.Pod) bool {
	if k.runsAs(Sidecar) || slices.ContainsFunc(k.server.Pod.Spec.Containers, isKeyturn) {
		return equality.Semantic.DeepEqual(sorted(wanted), sorted(k.server.Pod))
	}
	return k.result.settings.In(k.server)
}

// applyPatch works on the manifest's own JSON, which keeps the fields of a
// newer Kubernetes.
func (k *installer) applyPatch(original, patch []byte) (patched []byte, pod *corev1.Pod, err error) {
	document, err := yaml.YAMLToJSON(original)
	if err != nil {
		return nil, nil, err
	}
	undo, err := json.Marshal(k.undo())
	if err != nil {
		return nil, nil, err
	}
	for _, p := range [][]byte{undo, patch} {
		if document, err = strategicpatch.StrategicMergePatch(document, p, corev1.Pod{}); err != nil {
			return nil, nil, err
		}
	}
	if err := json.Unmarshal(document, &pod); err != nil {
		return nil, nil, err
	}
	patched, err = yaml.JSONToYAML(document)
	return patched, pod, err
}

// sorted returns a copy of pod in which the lists that merging reorders are in
// one order.
func sorted(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	slices.SortFunc(pod.Spec.Containers, func(a, b corev1.Container) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(pod.Spec.Volumes, func(a, b corev1.Volume) int { return strings.Compare(a.Name, b.Name) })
	for _, c := range pod.Spec.Containers {
		slices.SortFunc(c.VolumeMounts, func(a, b corev1.VolumeMount) int { return strings.Compare(a.MountPath, b.MountPath) })
	}
	return pod
}

// undoPatch takes out what the patch supersedes, since merging only adds.
type undoPatch struct {
	Spec struct {
		Containers []undoItem `json:"containers"`
		Volumes    []undoItem `json:"volumes,omitempty"`
	} `json:"spec"`
}

type undoItem struct {
	Directive string     `json:"$patch,omitempty"`
	Name      string     `json:"name,omitempty"`
	MountPath string     `json:"mountPath,omitempty"`
	Command   []string   `json:"command,omitempty"`
	Mounts    []undoItem `json:"volumeMounts,omitempty"`
}

func (k *installer) undo() (p undoPatch) {
	apiserver := undoItem{Name: k.server.Container.Name}
	// Flags that kubeadm put back in an upgrade are overridden already, and not
	// worth a restart.
	if args := k.server.Container.Args; slices.Equal(args, withoutEncryptionFlags(args)) {
		apiserver.Command = withoutEncryptionFlags(k.server.Container.Command)
	}
	for _, m := range k.server.Container.VolumeMounts {
		if isOurs(m.Name) {
			apiserver.Mounts = append(apiserver.Mounts, undoItem{Directive: "delete", MountPath: m.MountPath})
		}
	}
	p.Spec.Containers = []undoItem{apiserver, {Directive: "delete", Name: Name}}
	for _, v := range k.server.Pod.Spec.Volumes {
		if isOurs(v.Name) {
			p.Spec.Volumes = append(p.Spec.Volumes, undoItem{Directive: "delete", Name: v.Name})
		}
	}
	return p
}
