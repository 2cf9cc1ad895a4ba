package install

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Layout is where keyturn's container runs.
type Layout string

// The layouts.
const (
	// Sidecar is in kube-apiserver's static Pod.
	Sidecar Layout = "sidecar"
	// OwnPod is in a static Pod beside it, which kubeadm never touches.
	OwnPod Layout = "pod"
)

// Kubeadm describes keyturn beside kube-apiserver's static Pod. An empty field
// keeps what an earlier installation chose, or else takes its default.
type Kubeadm struct {
	Common
	// Manifest and Patches are kubeadm's. They are never taken from an earlier
	// installation, which is found through them.
	Manifest, Patches     string
	Layout                Layout
	Dir, Source, StateDir string
	Image, Listen         string
	// Version is keyturn's own, and names the default image.
	Version string
	// Args are more flags for "keyturn run". They are merged as mergeFlags says.
	Args []string
	// Mounts are more directories for keyturn to read. Only nil keeps the earlier ones.
	Mounts []string
	// Share makes the members share one source. A new installation in its own Pod does.
	Share *bool
	// CertDir is where "kubeadm join" will put the certificates of a machine that joins.
	CertDir string
	// Remove takes keyturn out, and leaves the API server on the published file.
	Remove bool
}

// KubeadmPlan is a Plan with what it takes to follow it through.
type KubeadmPlan struct {
	*Plan
	// Restarts reports whether the API server's manifest changes, which restarts it.
	Restarts bool
	// OwnPod is what happens to the manifest of keyturn's own Pod, if anything.
	OwnPod Action
	// EarlierPod is that manifest as it is now, if it is to be updated.
	EarlierPod *corev1.Pod
	// Joining means that the machine has no cluster yet.
	Joining bool
	// Partial means that the plan only starts keyturn, and waits for it to fetch
	// the source and publish it. The rest can be planned after that.
	Partial bool
	// Manifest is the API server's static Pod as it is now.
	Manifest *staticpod.Manifest
	// RBAC gives keyturn its rights, Image is the one that it will run, and Probe
	// is the URL at which it will answer. They are zero when it is being removed.
	RBAC         *RBAC
	Image, Probe string

	// settings are those that the API server will have.
	settings kubeadm.Settings
	// newSource is the path of a source that the plan makes with a new key, or "".
	newSource string
	// filesReady counts the changes after which the API server would start with them.
	filesReady int
}

// installer is one planning run on a kubeadm machine.
type installer struct {
	Kubeadm
	*setup
	result *KubeadmPlan
	// probe is where the kubelet reaches keyturn's listener.
	probe netip.AddrPort
	// mounted are the directories that an earlier installation mounted, and earlierArgs its Args.
	mounted, earlierArgs []string
}

// Plan returns what installs, updates or removes keyturn.
func (o Kubeadm) Plan(ctx context.Context) (*KubeadmPlan, error) {
	k := &installer{Kubeadm: o, setup: &setup{Plan: newPlan(o.Root), common: o.Common}}
	if err := k.settle(); err != nil {
		return nil, err
	}
	k.result = &KubeadmPlan{Plan: k.setup.Plan, Manifest: k.server, Joining: k.joining}
	plan := k.planFiles
	switch {
	case k.Remove:
		plan = k.planRemoval
	case k.joining:
		plan = k.planJoin
	}
	if !k.Remove {
		k.result.Image, k.result.Probe = k.Image, "http://"+k.probe.String()
		k.RunFlags = k.Args
		if err := k.planRecovery(); err != nil {
			return nil, err
		}
	}
	if err := plan(ctx); err != nil {
		return nil, err
	}
	if k.makesKey {
		k.result.newSource = k.sourcePath
	}
	k.result.filesReady = len(k.Changes)
	if err := k.planPods(); err != nil {
		return nil, err
	}
	if k.result.Restarts {
		return k.result, k.requireSafeRestart(ctx)
	}
	return k.result, nil
}

func (k *installer) runsAs(layout Layout) bool { return !k.Remove && k.Layout == layout }

// settle reads the manifest, and completes and checks the options.
func (k *installer) settle() error {
	k.Manifest = cmp.Or(k.Manifest, defaults.Manifest)
	k.Patches = cmp.Or(k.Patches, defaults.Patches)
	k.CertDir = cmp.Or(k.CertDir, defaults.CertDir)
	if err := cleanPaths(&k.Manifest, &k.Patches, &k.CertDir); err != nil {
		return err
	}
	if err := k.settleLayout(); err != nil {
		return err
	}
	if err := k.loadServer(); err != nil {
		return err
	}
	if err := k.host.requireNoTwin(k.Manifest, cmp.Or(k.server.Pod.Name, "kube-apiserver")); err != nil {
		return err
	}
	if err := k.host.requireNoTwin(k.ownPodPath(), Name); err != nil {
		return err
	}
	asked := k.Share
	if err := k.recall(); err != nil {
		return err
	}
	k.Layout, k.Args = cmp.Or(k.Layout, OwnPod), mergeFlags(k.earlierArgs, k.Args)
	k.args = k.Args
	if err := k.settleSharing(*cmp.Or(k.Share, new(k.runsAs(OwnPod))), asked); err != nil {
		return err
	}
	if err := k.settlePaths(); err != nil {
		return err
	}
	k.Image, k.Listen = cmp.Or(k.Image, ImageName(k.Version)), cmp.Or(k.Listen, defaults.Listen)
	if !imageReference.MatchString(k.Image) {
		return OptionError(fmt.Sprintf("%q is not the name of an image", k.Image))
	}
	var err error
	if k.probe, err = probeAddress(k.Listen); err != nil {
		return err
	}
	return checkText(k.Args...)
}

func (k *installer) settleLayout() error {
	ownPod := k.Join || (k.Share != nil && *k.Share)
	switch {
	case k.Layout != "" && k.Layout != Sidecar && k.Layout != OwnPod:
		return OptionError(fmt.Sprintf("--layout is %q, and must be %s or %s", k.Layout, OwnPod, Sidecar))
	case k.Join && k.Remove:
		return OptionError("--join cannot go with --remove")
	case ownPod && k.Layout == Sidecar:
		return OptionError("--share and --join need --layout=pod, in which keyturn can start before the API server")
	case ownPod:
		k.Layout = OwnPod
	}
	return nil
}

func (k *installer) settlePaths() error {
	k.Dir, k.StateDir = cmp.Or(k.Dir, defaults.Dir), cmp.Or(k.StateDir, defaults.StateDir)
	if err := cleanPaths(&k.Dir, &k.StateDir); err != nil {
		return err
	}
	k.tree, k.stateDir = tree(k.Dir), k.StateDir
	k.publishedPath = k.tree.published()
	k.clusterFlags = []string{"--apiserver-manifest=" + k.Manifest}
	k.sourcePath = cmp.Or(k.Source, k.defaultSource())
	if err := cleanPaths(&k.sourcePath); err != nil {
		return err
	}
	if k.sourcePath == k.publishedPath {
		return errSameFile
	}
	created := []string{k.Dir, k.StateDir, k.Patches}
	if !k.host.exists(k.sourcePath) {
		created = append(created, k.sourcePath)
	}
	for _, path := range created {
		if within(path, filepath.Dir(k.Manifest)) {
			return OptionError(fmt.Sprintf("%s is inside the manifests directory, where the kubelet takes every file for a Pod", path))
		}
	}
	return nil
}

// defaultSource prefers the file that the API server reads now, so that the
// operator's tooling goes on delivering to the same place.
func (k *installer) defaultSource() string {
	current, _ := k.currentConfig() // planConfigs reports one that cannot be adopted
	switch {
	case current == "", current == k.publishedPath, k.host.exists(k.tree.source()):
	case !k.host.mountable(current), isKubesprays(current):
	case k.writesSource() && !k.writable(current):
	default:
		return current
	}
	return k.tree.source()
}

func (k *installer) loadServer() (err error) {
	k.joining = k.Join && !k.host.exists(k.Manifest)
	if k.joining {
		return k.expectServer()
	}
	if !k.host.exists(k.Manifest) {
		return fault.Errorf("%s does not exist", k.host.path(k.Manifest)).
			WithHint(`run this as root on a control-plane machine, or pass --apiserver-manifest or --join; if kube-apiserver is not a static Pod, see "keyturn install systemd"`)
	}
	if k.server, err = k.host.loadManifest(k.Manifest); err != nil {
		return err
	}
	const useSystemd = `use "keyturn install systemd"`
	switch {
	case !k.server.Pod.Spec.HostNetwork:
		return fault.Errorf("%s: the Pod is not on the host's network, as kubeadm's is", k.Manifest).WithHint(useSystemd)
	case k.server.RunsAs() != 0:
		return fault.Errorf("%s: kube-apiserver does not run as root, and a container without capabilities cannot publish a file for another user", k.Manifest).WithHint(useSystemd)
	}
	return nil
}

// planFiles plans everything that keyturn reads.
func (k *installer) planFiles(ctx context.Context) (err error) {
	k.dir(k.StateDir, "for the archive and the control socket")
	if err := k.planConfigs(ctx); err != nil {
		return err
	}
	if err := k.planCredentials(); err != nil {
		return err
	}
	k.result.RBAC, err = k.planRBAC()
	return err
}

func (k *installer) planRemoval(context.Context) error {
	current, err := k.server.EncryptionConfig()
	if err != nil {
		return err
	}
	if current != k.publishedPath {
		return fmt.Errorf("there is nothing to remove: the API server does not read %s", k.publishedPath)
	}
	if k.published, err = config.Open(k.host.path(current)); err != nil {
		return err
	}
	k.next("The API server goes on reading %s, and nothing checks edits to it. Keep it, and keep %s for as long as any etcd backup.", current, k.StateDir)
	k.next("kubeadm's ClusterConfiguration was left as it is. It must go on naming that file.")
	k.next("Once no machine runs keyturn: kubectl delete -f %s", text.ShellWord(k.tree.rbac()))
	return nil
}

// planPods comes last, so that everything a new Pod needs is there when it
// starts. A new layout is written before the old one goes, so that the operator's
// choices are on disk throughout; the lock on the state directory keeps the two
// daemons from running at once.
func (k *installer) planPods() error {
	m, err := k.mounts()
	if err != nil {
		return err
	}
	if k.runsAs(OwnPod) {
		if err := k.planOwnPod(m); err != nil {
			return err
		}
	}
	if current, _ := k.currentConfig(); k.awaited && !k.joining && current != k.publishedPath {
		return k.stopAtFirstPublish()
	}
	patch, err := k.planPatch(m)
	if err != nil || k.joining {
		return err
	}
	if err := k.planServer(patch); err != nil {
		return err
	}
	if !k.runsAs(OwnPod) && k.host.exists(k.ownPodPath()) {
		k.remove(k.ownPodPath(), "keyturn's own Pod")
		k.result.OwnPod = Delete
	}
	k.warnOfKubespray()
	return nil
}

// stopAtFirstPublish ends the plan short of the API server, which would not start
// without the published file.
func (k *installer) stopAtFirstPublish() error {
	if !k.runsAs(OwnPod) {
		return fault.Wrap(OptionError("a sidecar cannot fetch the source before the API server needs it")).WithHint("pass --layout=pod")
	}
	k.awaitFirstPublish()
	k.result.Partial = true
	return nil
}
