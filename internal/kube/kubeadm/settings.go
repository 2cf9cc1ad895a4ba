// Package kubeadm keeps an API server's encryption settings in the cluster's
// ClusterConfiguration. kubeadm renders the server's Pod afresh from that in
// every upgrade and join, so whatever is only in the manifest is lost.
package kubeadm

import (
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
)

// kube-apiserver's flags for its encryption config.
const (
	ConfigFlag = "encryption-provider-config"
	ReloadFlag = "encryption-provider-config-automatic-reload"
)

const (
	gatesFlag = "feature-gates"
	// endpointAnnotation is on every API server's Pod that kubeadm renders.
	endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
	// certsVolume is kubeadm's own mount of its certificates, which needs no record.
	certsVolume = "k8s-certs"
)

// Rendered reports whether a manifest is kubeadm's.
func Rendered(server *staticpod.Manifest) bool {
	return server.Pod.Annotations[endpointAnnotation] != ""
}

// Settings are what an API server needs in order to read the stored objects.
// Automatic reloading is always among them.
type Settings struct {
	// Config is the encryption config, as the server sees it.
	Config string
	// KMSv1 means that this feature gate is on.
	KMSv1 bool
	// Volumes supply the config and the plugins' sockets.
	Volumes []Volume
}

// Volume is an item of apiServer.extraVolumes.
type Volume struct {
	Name      string              `json:"name"`
	HostPath  string              `json:"hostPath"`
	MountPath string              `json:"mountPath"`
	ReadOnly  bool                `json:"readOnly,omitempty"`
	PathType  corev1.HostPathType `json:"pathType,omitempty"`
}

// SettingsOf returns the settings by which a server reads its config and
// reaches the plugins. kubeadm can only record mounts of the host's files.
func SettingsOf(server *staticpod.Manifest, plugins []config.Entry) Settings {
	var s Settings
	s.Config, _ = server.Flag(ConfigFlag)
	s.KMSv1 = hasKMSv1(server)
	files := []string{s.Config}
	for _, plugin := range plugins {
		if socket, ok := Socket(plugin); ok {
			files = append(files, socket)
		}
	}
	for _, file := range files {
		mount, volume := server.MountOver(file)
		hostPath, ok := server.HostPath(mount.MountPath)
		if !ok || volume == nil || volume.HostPath == nil || mount.Name == certsVolume {
			continue
		}
		v := Volume{Name: mount.Name, HostPath: hostPath, MountPath: path.Clean(mount.MountPath), ReadOnly: mount.ReadOnly}
		if volume.HostPath.Type != nil && mount.SubPath == "" {
			v.PathType = *volume.HostPath.Type
		}
		if !slices.Contains(s.Volumes, v) {
			s.Volumes = append(s.Volumes, v)
		}
	}
	return s
}

// In reports whether a server has the settings.
func (s Settings) In(server *staticpod.Manifest) bool {
	if file, _ := server.Flag(ConfigFlag); file != s.Config || !server.AutoReload() {
		return false
	}
	for _, v := range s.Volumes {
		if hostPath, _ := server.HostPath(v.MountPath); hostPath != v.HostPath {
			return false
		}
	}
	return !s.KMSv1 || hasKMSv1(server)
}

func hasKMSv1(server *staticpod.Manifest) bool {
	gate, _ := server.FeatureGate("KMSv1")
	return gate == "true"
}

// KMSv1Gate returns the item that turns KMS v1 on, spelt like the server's other
// feature gates: items with and without a component cannot be mixed.
func KMSv1Gate(others []string) string {
	if slices.ContainsFunc(others, func(gate string) bool { return strings.HasPrefix(gate, "kube:") }) {
		return "kube:KMSv1=true"
	}
	return "KMSv1=true"
}

// Socket returns the file at which a plugin listens. An abstract socket has
// none: it comes with the host's network.
func Socket(plugin config.Entry) (file string, ok bool) {
	endpoint, err := url.Parse(plugin.KMS.Endpoint)
	if err != nil || strings.HasPrefix(endpoint.Path, "/@") {
		return "", false
	}
	return path.Clean(endpoint.Path), true
}
