package install

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
)

var errSameFile = fault.Wrap(OptionError("the source and the published file are one file")).WithHint("name another file with --config")

// Kubeadm describes a sidecar in kube-apiserver's static Pod. An empty field
// keeps what an earlier installation chose, or else takes its default.
type Kubeadm struct {
	// Root is where the machine's file system is mounted.
	Root string
	// Manifest and Patches are kubeadm's. They are never taken from an earlier
	// installation, which is found through them.
	Manifest, Patches     string
	Dir, Source, StateDir string
	Image, Listen         string
	// Version is keyturn's own, and names the default image.
	Version string
	// Args are more flags for "keyturn run". Only nil keeps the earlier ones.
	Args []string
	// Provider and Resources shape the source, if one has to be made.
	Provider  config.Provider
	Resources []string
	// Remove takes the sidecar out, and leaves the API server on the published file.
	Remove bool
	// Now dates certificates and backups.
	Now time.Time
}

// KubeadmPlan is a Plan with what it takes to follow it through.
type KubeadmPlan struct {
	*Plan
	// Restarts reports whether the manifest changes, which restarts the Pod.
	Restarts bool
	// Manifest is the static Pod as it is now.
	Manifest *staticpod.Manifest
	// RBAC gives the sidecar its rights, and Probe is the URL at which it will
	// answer. They are zero when it is being removed.
	RBAC  *RBAC
	Probe string
}

// kubeadm is one planning run.
type kubeadm struct {
	Kubeadm
	*Plan
	layout layout
	pod    *staticpod.Manifest
	// probe is where the kubelet reaches the sidecar's listener.
	probe netip.AddrPort
	// source and live are what the files will hold. source is nil with Remove.
	source, live *config.File
}

// Plan returns what installs, updates or removes the sidecar.
func (o Kubeadm) Plan() (*KubeadmPlan, error) {
	k := &kubeadm{Kubeadm: o, Plan: newPlan(o.Root)}
	if err := k.settle(); err != nil {
		return nil, err
	}
	plan := &KubeadmPlan{Plan: k.Plan, Manifest: k.pod}
	var err error
	if k.Remove {
		err = k.planRemoval()
	} else {
		plan.Probe = "http://" + k.probe.String()
		plan.RBAC, err = k.planFiles()
	}
	if err != nil {
		return nil, err
	}
	// Last, so that everything the new Pod needs is there when it starts.
	if plan.Restarts, err = k.planPod(); err != nil {
		return nil, err
	}
	return plan, nil
}

// settle reads the manifest, and completes and checks the options.
func (k *kubeadm) settle() error {
	k.Manifest, k.Patches = cmp.Or(k.Manifest, DefaultManifest), cmp.Or(k.Patches, DefaultPatches)
	if err := cleanPaths(&k.Manifest, &k.Patches); err != nil {
		return err
	}
	if err := k.loadPod(); err != nil {
		return err
	}
	if err := k.recall(); err != nil {
		return err
	}
	k.Dir, k.StateDir = cmp.Or(k.Dir, DefaultDir), cmp.Or(k.StateDir, DefaultStateDir)
	k.Image, k.Listen = cmp.Or(k.Image, ImageName(k.Version)), cmp.Or(k.Listen, DefaultListen)
	paths := []*string{&k.Dir, &k.StateDir}
	if k.Source != "" {
		paths = append(paths, &k.Source)
	}
	if err := cleanPaths(paths...); err != nil {
		return err
	}
	k.layout = layout(k.Dir)
	for _, path := range []string{k.Dir, k.StateDir, k.Source, k.Patches} {
		if within(path, filepath.Dir(k.Manifest)) {
			return OptionError(fmt.Sprintf("%s is inside the manifests directory, where the kubelet takes every file for a Pod", path))
		}
	}
	if !imageReference.MatchString(k.Image) {
		return OptionError(fmt.Sprintf("%q is not the name of an image", k.Image))
	}
	var err error
	if k.probe, err = probeAddress(k.Listen); err != nil {
		return err
	}
	return checkText(k.Args...)
}

func (k *kubeadm) loadPod() (err error) {
	if !k.host.exists(k.Manifest) {
		return fault.Errorf("%s does not exist", k.host.path(k.Manifest)).
			WithHint(`run this as root on a control-plane machine, or pass --apiserver-manifest; if kube-apiserver is not a static Pod, see "keyturn install systemd"`)
	}
	if k.pod, err = staticpod.Load(k.host.path(k.Manifest), ""); err != nil {
		return err
	}
	const useSystemd = `use "keyturn install systemd"`
	spec, c := k.pod.Pod.Spec, k.pod.Container
	switch {
	case len(k.pod.List("etcd-servers")) == 0:
		return fault.Errorf("%s: container %q has no --etcd-servers among its command and args", k.Manifest, c.Name).
			WithHint(`name kube-apiserver's manifest; if that starts it from a shell, use "keyturn install systemd"`)
	case !spec.HostNetwork:
		return fault.Errorf("%s: the Pod is not on the host's network, as kubeadm's is", k.Manifest).WithHint(useSystemd)
	case spec.SecurityContext != nil && notRoot(spec.SecurityContext.RunAsUser), c.SecurityContext != nil && notRoot(c.SecurityContext.RunAsUser):
		return fault.Errorf("%s: kube-apiserver does not run as root, and a sidecar without capabilities cannot publish a file for another user", k.Manifest).WithHint(useSystemd)
	}
	return nil
}

func notRoot(uid *int64) bool { return uid != nil && *uid != 0 }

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

// planFiles plans everything that the sidecar reads.
func (k *kubeadm) planFiles() (*RBAC, error) {
	k.dir(k.StateDir, "for the archive and the control socket")
	if err := k.planConfigs(); err != nil {
		return nil, err
	}
	if err := k.planCredentials(); err != nil {
		return nil, err
	}
	rbac := newRBAC(k.source.Shape(), k.live.Shape())
	rbac.Path = k.layout.rbac()
	data, err := rbac.yaml()
	if err != nil {
		return nil, err
	}
	return rbac, k.file(rbac.Path, "the sidecar's rights", data, 0o600)
}

func (k *kubeadm) planRemoval() error {
	current, err := k.pod.EncryptionConfig()
	if err != nil {
		return err
	}
	if current != k.layout.live() {
		return fmt.Errorf("there is nothing to remove: the API server does not read %s", k.layout.live())
	}
	if k.live, err = config.Open(k.host.path(current)); err != nil {
		return err
	}
	k.next("The API server goes on reading %s, and nothing checks edits to it. Keep it, and keep %s for as long as any etcd backup.", current, k.StateDir)
	k.next("Once no machine runs keyturn: kubectl delete -f %s", k.layout.rbac())
	return nil
}
