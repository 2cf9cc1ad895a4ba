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
	"github.com/keyturn-project/keyturn/internal/text"
)

const (
	configFlag = "encryption-provider-config"
	reloadFlag = "encryption-provider-config-automatic-reload"
)

// PatchName sorts after the usual names, so kubeadm applies this patch last.
const PatchName = "kube-apiserver_keyturn+strategic.yaml"

const patchHeader = `# Written by "keyturn install kubeadm". Pass this directory to every "kubeadm
# upgrade" with --patches. The API server's flags are in args, where they follow,
# and so override, whatever kubeadm puts in command.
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

func (k *kubeadm) patchPath() string { return filepath.Join(k.Patches, PatchName) }

func (k *kubeadm) patch() ([]byte, error) {
	m, err := k.mounts()
	if err != nil {
		return nil, err
	}
	apiserver := corev1.Container{Name: k.pod.Container.Name, Args: k.apiserverArgs(), VolumeMounts: m.apiserver}
	spec := specPatch{Containers: []corev1.Container{apiserver}, Volumes: m.volumes}
	if !k.Remove {
		spec.Order = []named{{apiserver.Name}, {sidecarName}}
		spec.Containers = append(spec.Containers, k.sidecar(m.sidecar))
	}
	return json.Marshal(podPatch{spec})
}

// apiserverArgs repeats the args that are already there, since a patch can
// only replace the list. kubeadm itself sets none.
func (k *kubeadm) apiserverArgs() []string {
	gate := "--feature-gates=KMSv1=true"
	if slices.ContainsFunc(k.pod.List("feature-gates"), func(g string) bool { return strings.HasPrefix(g, "kube:") }) {
		gate = "--feature-gates=kube:KMSv1=true" // the two spellings cannot be mixed
	}
	args := slices.DeleteFunc(withoutEncryptionFlags(k.pod.Container.Args), func(arg string) bool { return arg == gate })
	if len(args) > 0 {
		k.warn("The API server has args of its own, which the patch repeats. Run this command again if you change them.")
	}
	args = append(args, escapeAll("--"+configFlag+"="+k.layout.live(), "--"+reloadFlag+"=true")...)
	if slices.Contains(k.pod.Container.Args, gate) || slices.ContainsFunc(k.kmsEntries(), func(e config.Entry) bool { return e.Key.Provider == config.KMSv1 }) {
		args = append(args, gate)
	}
	return args
}

func withoutEncryptionFlags(args []string) []string {
	var kept []string
	for i := 0; i < len(args); i++ {
		switch name, _, attached := strings.Cut(args[i], "="); {
		case name == "--"+configFlag && !attached:
			i++
		case name != "--"+configFlag && name != "--"+reloadFlag:
			kept = append(kept, args[i])
		}
	}
	return kept
}

// planPod plans the patch, and the manifest that kubeadm would render with it.
func (k *kubeadm) planPod() (restarts bool, err error) {
	patch, err := k.patch()
	if err != nil {
		return false, err
	}
	patchYAML, err := yaml.JSONToYAML(patch)
	if err != nil {
		return false, err
	}
	if err := k.file(k.patchPath(), "the patch for kubeadm", append([]byte(patchHeader), patchYAML...), 0o600); err != nil {
		return false, err
	}
	original, err := k.host.read(k.Manifest)
	if err != nil {
		return false, err
	}
	patched, changed, err := k.applyPatch(original, patch)
	if err != nil {
		return false, fmt.Errorf("patching %s: %w", k.Manifest, err)
	}
	if !changed {
		return false, nil
	}
	backup := filepath.Join(k.layout.backups(), fmt.Sprintf("%s.%s.%.8s",
		filepath.Base(k.Manifest), k.Now.UTC().Format("20060102T150405Z"), strings.TrimPrefix(config.Hash(original), "sha256:")))
	k.secret(backup, "the manifest as it is now", original)
	if isImported(k.Image) && !k.Remove {
		k.warn("The image %s is never pulled. Import it first, or the API server will run but its Pod will not be Ready:\n"+
			"  ctr --namespace k8s.io images import keyturn_*_image.tar", k.Image)
	}
	k.next("Pass --patches %s to every \"kubeadm upgrade\": without it, kubeadm takes the API server off the published file.", text.ShellWord(k.Patches))
	return true, k.file(k.Manifest, "the kubelet restarts the API server when this changes", patched, 0o600)
}

// applyPatch works on the manifest's own JSON, which keeps the fields of a
// newer Kubernetes. A manifest that would only be laid out anew is unchanged.
func (k *kubeadm) applyPatch(original, patch []byte) (patched []byte, changed bool, err error) {
	before, err := yaml.YAMLToJSON(original)
	if err != nil {
		return nil, false, err
	}
	undo, err := json.Marshal(k.undo())
	if err != nil {
		return nil, false, err
	}
	after := before
	for _, p := range [][]byte{undo, patch} {
		if after, err = strategicpatch.StrategicMergePatch(after, p, corev1.Pod{}); err != nil {
			return nil, false, err
		}
	}
	var pod corev1.Pod
	if err := json.Unmarshal(after, &pod); err != nil {
		return nil, false, err
	}
	patched, err = yaml.JSONToYAML(after)
	return patched, !equality.Semantic.DeepEqual(sorted(&pod), sorted(k.pod.Pod)), err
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

func (k *kubeadm) undo() (p undoPatch) {
	apiserver := undoItem{Name: k.pod.Container.Name}
	// Flags that kubeadm put back in an upgrade are overridden already, and not
	// worth a restart.
	if args := k.pod.Container.Args; slices.Equal(args, withoutEncryptionFlags(args)) {
		apiserver.Command = withoutEncryptionFlags(k.pod.Container.Command)
	}
	for _, m := range k.pod.Container.VolumeMounts {
		if isOurs(m.Name) {
			apiserver.Mounts = append(apiserver.Mounts, undoItem{Directive: "delete", MountPath: m.MountPath})
		}
	}
	p.Spec.Containers = []undoItem{apiserver, {Directive: "delete", Name: sidecarName}}
	for _, v := range k.pod.Pod.Spec.Volumes {
		if isOurs(v.Name) {
			p.Spec.Volumes = append(p.Spec.Volumes, undoItem{Directive: "delete", Name: v.Name})
		}
	}
	return p
}
