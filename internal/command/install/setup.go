package install

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

var errSameFile = fault.Wrap(OptionError("the source and the published file are one file")).WithHint("name another file with --config")

// Common are the options of every way to install.
type Common struct {
	// Continued means that a Partial plan has just been carried out.
	Continued bool
	// Root is where the machine's file system is mounted.
	Root string
	// Join is for a machine whose API server has yet to start. It shares unless told otherwise.
	Join bool
	// Provider and Resources shape the source, if one has to be made, and must otherwise
	// agree with it. Empty ones take their defaults, or agree with any.
	Provider  config.Provider
	Resources []string
	// Recovery is what keys are sealed to. The zero value keeps the earlier choice.
	Recovery recovery.Choice
	// Offline is for a cluster that may be down. Then an etcd that does not answer,
	// or a KMS that has lost a key, is a warning and not an error.
	Offline bool
	// Now dates certificates and backups.
	Now time.Time
}

// setup plans what the daemon needs however it is run: its configs, its
// credentials and its rights.
type setup struct {
	*Plan
	tree                                tree
	sourcePath, publishedPath, stateDir string
	// server is the API server as it is now, and clusterFlags tell a command of it.
	server       *staticpod.Manifest
	clusterFlags []string
	common       Common
	// args are the operator's flags for "keyturn run".
	args []string
	// sharing means that the daemon shares its source. shareSecret is the secret
	// for that, unless the operator's own flags name one.
	sharing     bool
	shareSecret string
	// recoveryKey is the daemon's --recovery-key: a file, recovery.None, or "".
	recoveryKey string
	// joining means that this machine's API server has yet to start.
	joining bool

	// source and published are what the files will hold, once that is planned.
	source, published *config.File
	// awaited means that the daemon is to make the first published file. Then
	// published is nil, and so is a source that it has to fetch.
	awaited bool
	// servingCA is the file that the kubeconfig trusts, or "" if it embeds its CA.
	servingCA string
	// clientCA is what the daemon renews its certificate with, or "" if the credentials are the operator's.
	clientCA string
	// makesKey means that the source is to be new.
	makesKey bool
}

// member returns the daemon's name.
func (s *setup) member() string { return cmp.Or(flagValue(s.args, "member-name"), s.host.name()) }

// writesSource reports whether the daemon replaces the source: with another
// member's, or to add the key of a scheduled rotation.
func (s *setup) writesSource() bool { return s.sharing || s.scheduled() }

func (s *setup) scheduled() bool { return flagValue(s.args, "rotate-every") != "" }

// ownFlags returns the daemon's flags that follow from the installer's, however it is run.
func (s *setup) ownFlags() []string {
	return slices.Concat(optionalFlag(shareFlag, s.shareSecret), optionalFlag(recoveryFlag, s.recoveryKey), optionalFlag("client-ca-file", s.clientCA))
}

// loadManifest reads kube-apiserver's static Pod.
func (h host) loadManifest(path string) (*staticpod.Manifest, error) {
	server, err := staticpod.Read(h.path(path))
	if err != nil {
		return nil, err
	}
	if len(server.List("etcd-servers")) == 0 {
		return nil, fault.Errorf("%s: container %q has no --etcd-servers among its command and args", path, server.Container.Name).
			WithHint(`name kube-apiserver's manifest; if that starts it from a shell, use "keyturn install systemd" with the --etcd-* flags after --`)
	}
	return server, nil
}

// requireNoTwin fails if another file beside a manifest defines the Pod of that
// name. The kubelet reads every file there whose name does not start with a dot,
// whatever its extension, and runs only one of the two.
func (h host) requireNoTwin(manifest, podName string) error {
	dir := filepath.Dir(manifest)
	entries, _ := os.ReadDir(h.path(dir)) // a machine that has yet to join has none
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if path == manifest || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if other, err := staticpod.Read(h.path(path)); err == nil && other.Pod.Name == podName {
			return fault.Errorf("%s defines the Pod %s too, and the kubelet may run it in place of %s; nothing was changed", text.Safe(path), text.Safe(podName), manifest).
				WithHint("move it out of %s", dir)
		}
	}
	return nil
}

// planRBAC plans the file of rights. Until the source is fetched, the daemon has
// those that the other machines were given.
func (s *setup) planRBAC() (*RBAC, error) {
	if s.source == nil {
		return nil, nil
	}
	rbac := newRBAC(s.member(), s.source.Shape(), cmp.Or(s.published, s.source).Shape())
	rbac.Path = s.tree.rbac()
	data, err := rbac.yaml()
	if err != nil {
		return nil, err
	}
	return rbac, s.file(rbac.Path, "keyturn's rights", data, 0o600)
}
