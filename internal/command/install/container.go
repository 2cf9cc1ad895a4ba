package install

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Name is that of keyturn's container and its Pod, and starts those of its volumes.
const Name = "keyturn"

func isKeyturn(c corev1.Container) bool { return c.Name == Name }

// container returns keyturn's container. It reads etcd's settings from the
// manifest, so it stays right when kubeadm changes them.
func (k *installer) container(m *mounts) corev1.Container {
	pull := corev1.PullIfNotPresent
	if isImported(k.Image) {
		pull = corev1.PullNever
	}
	return corev1.Container{
		Name:            Name,
		Image:           k.Image,
		ImagePullPolicy: pull,
		Command: escapeAll(slices.Concat([]string{
			Binary, "run",
			"--config=" + k.sourcePath,
			"--publish=" + k.publishedPath,
			"--state-dir=" + k.StateDir,
			"--listen=" + k.Listen,
			"--apiserver-manifest=" + k.Manifest,
			"--kubeconfig=" + k.tree.kubeconfig(),
		}, k.ownFlags())...),
		Args:           escapeAll(k.Args...),
		VolumeMounts:   m.keyturn,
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
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: m.capabilities},
			// Under SELinux no confined container may use the host's files, and
			// relabelling them would take them from the other components.
			SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// httpProbe names its host: the kubelet would otherwise try the node's
// address, where a loopback listener does not answer.
func (k *installer) httpProbe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{
			Host: k.probe.Addr().String(), Port: intstr.FromInt32(int32(k.probe.Port())), Path: path,
		}},
		PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15,
	}
}

// escapeAll keeps the kubelet from expanding $(NAME) in a command line.
func escapeAll(args ...string) []string { return replaceInEach(args, "$", "$$") }

func unescapeAll(args []string) []string { return replaceInEach(args, "$$", "$") }

func replaceInEach(args []string, old, with string) (replaced []string) {
	for _, arg := range args {
		replaced = append(replaced, strings.ReplaceAll(arg, old, with))
	}
	return replaced
}

// probeAddress returns where the kubelet, which shares the Pod's network,
// reaches a listener.
func probeAddress(listen string) (netip.AddrPort, error) {
	full := listen
	if strings.HasPrefix(listen, ":") {
		full = "0.0.0.0" + listen
	}
	addr, err := netip.ParseAddrPort(full)
	if err != nil || addr.Port() == 0 {
		return addr, OptionError(fmt.Sprintf("--listen=%s is not of the form IP:PORT or :PORT, which the probes need", listen))
	}
	if addr.Addr().IsUnspecified() { // Go then listens on both families
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	return addr, nil
}
