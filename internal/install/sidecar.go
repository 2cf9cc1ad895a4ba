package install

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// sidecarName is the container's name, and starts those of its volumes.
const sidecarName = "keyturn"

func isSidecar(c corev1.Container) bool { return c.Name == sidecarName }

// sidecar returns keyturn's container. It reads etcd's settings from the
// manifest, so the patch stays right when kubeadm changes them.
func (k *kubeadm) sidecar(mounts []corev1.VolumeMount) corev1.Container {
	pull := corev1.PullIfNotPresent
	if isImported(k.Image) {
		pull = corev1.PullNever
	}
	return corev1.Container{
		Name:            sidecarName,
		Image:           k.Image,
		ImagePullPolicy: pull,
		Command: escapeAll(
			Binary, "run",
			"--config="+k.Source,
			"--publish="+k.layout.live(),
			"--state-dir="+k.StateDir,
			"--listen="+k.Listen,
			"--apiserver-manifest="+k.Manifest,
			"--kubeconfig="+k.layout.kubeconfig(),
		),
		Args:           escapeAll(k.Args...),
		VolumeMounts:   mounts,
		LivenessProbe:  k.httpProbe("/livez", 10, 8),
		ReadinessProbe: k.httpProbe("/readyz", 2, 15),
		// No limits: being killed halfway through a scan only repeats the scan.
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("10m"),
			corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(0)), // who owns the keys
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// httpProbe names its host: the kubelet would otherwise try the node's
// address, where a loopback listener does not answer.
func (k *kubeadm) httpProbe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{
			Host: k.probe.Addr().String(), Port: intstr.FromInt32(int32(k.probe.Port())), Path: path,
		}},
		PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15,
	}
}

// escapeAll keeps the kubelet from expanding $(NAME) in a command line.
func escapeAll(args ...string) []string {
	var escaped []string
	for _, arg := range args {
		escaped = append(escaped, strings.ReplaceAll(arg, "$", "$$"))
	}
	return escaped
}

func unescape(arg string) string { return strings.ReplaceAll(arg, "$$", "$") }

// recall fills the empty options from an earlier installation, so that running
// the command again to renew or upgrade changes nothing else. After an upgrade
// that forgot the patch, only the patch remembers.
func (k *kubeadm) recall() error {
	var patch corev1.Pod
	data, err := k.host.read(k.patchPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = yaml.Unmarshal(data, &patch) // a damaged patch recalls nothing, and is replaced
	containers := slices.Concat(k.pod.Pod.Spec.Containers, patch.Spec.Containers)
	i := slices.IndexFunc(containers, isSidecar)
	if i < 0 {
		return nil
	}
	earlier := containers[i]
	for _, arg := range earlier.Command {
		switch name, value, _ := strings.Cut(unescape(arg), "="); name {
		case "--config":
			k.Source = cmp.Or(k.Source, value)
		case "--publish":
			k.Dir = cmp.Or(k.Dir, filepath.Dir(filepath.Dir(value)))
		case "--state-dir":
			k.StateDir = cmp.Or(k.StateDir, value)
		case "--listen":
			k.Listen = cmp.Or(k.Listen, value)
		}
	}
	if !isImported(earlier.Image) { // that one follows this binary's version
		k.Image = cmp.Or(k.Image, earlier.Image)
	}
	if k.Args == nil {
		for _, arg := range earlier.Args {
			k.Args = append(k.Args, unescape(arg))
		}
	}
	return nil
}
