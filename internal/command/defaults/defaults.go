// Package defaults has the paths and addresses that keyturn uses where no flag
// names another. The daemon, the commands and the installer must agree on them.
package defaults

import (
	"os"
	"path/filepath"
)

// kubeadm's places.
const (
	ManifestDir     = "/etc/kubernetes/manifests"
	Manifest        = ManifestDir + "/kube-apiserver.yaml"
	Patches         = "/etc/kubernetes/patches"
	CertDir         = "/etc/kubernetes/pki"
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
	// KubeadmEtcdCopies matches the copies of etcd's data that an upgrade leaves behind.
	KubeadmEtcdCopies = "/etc/kubernetes/tmp/kubeadm-backup-etcd-*"
)

// keyturn's own.
const (
	Dir      = "/etc/kubernetes/keyturn"
	StateDir = "/var/lib/keyturn"
	Listen   = "127.0.0.1:9470"
)

// UserStateDir is StateDir for root, and a directory of their own for anyone else.
func UserStateDir() string {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" && os.Geteuid() != 0 {
		return filepath.Join(dir, "keyturn")
	}
	if home, err := os.UserHomeDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(home, ".local", "state", "keyturn")
	}
	return StateDir
}
