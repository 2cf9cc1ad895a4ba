// Package connect turns the cluster flags into clients.
package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/ui/fault"

	_ "k8s.io/apiserver/pkg/features" // defines the KMSv1 gate
)

// Options are the cluster flags. They hold paths and no credentials, so the
// daemon can hand them to a command. What is empty comes from Manifest.
type Options struct {
	EtcdServers   []string `json:"etcdServers,omitempty"`
	EtcdOverrides []string `json:"etcdServersOverrides,omitempty"`
	EtcdCAFile    string   `json:"etcdCAFile,omitempty"`
	EtcdCertFile  string   `json:"etcdCertFile,omitempty"`
	EtcdKeyFile   string   `json:"etcdKeyFile,omitempty"`
	EtcdPrefix    string   `json:"etcdPrefix,omitempty"`
	Kubeconfig    string   `json:"kubeconfig,omitempty"`
	APIServerURL  string   `json:"apiserverURL,omitempty"`
	Manifest      string   `json:"apiserverManifest,omitempty"`
	// ManifestCopy, if set, is read while nothing is at Manifest.
	ManifestCopy string `json:"apiserverManifestCopy,omitempty"`
	// KMSv1 is the value of that feature gate: "true", "false" or "".
	KMSv1 string `json:"kmsV1,omitempty"`
}

// NamesEtcd reports whether Open would give an etcd.
func (o Options) NamesEtcd() bool { return o.Manifest != "" || len(o.EtcdServers) > 0 }

// Or returns o if it names an etcd, and otherwise the daemon's cluster with any
// credentials of o's, which may be allowed more than the daemon's.
func (o Options) Or(daemon Options) Options {
	if o.NamesEtcd() {
		return o
	}
	daemon.Kubeconfig = cmp.Or(o.Kubeconfig, daemon.Kubeconfig)
	daemon.APIServerURL = cmp.Or(o.APIServerURL, daemon.APIServerURL)
	if daemon.NamesEtcd() {
		daemon.EtcdCAFile = cmp.Or(o.EtcdCAFile, daemon.EtcdCAFile)
		daemon.EtcdCertFile = cmp.Or(o.EtcdCertFile, daemon.EtcdCertFile)
		daemon.EtcdKeyFile = cmp.Or(o.EtcdKeyFile, daemon.EtcdKeyFile)
	}
	return daemon
}

// Cluster holds what Options asked for. The rest is nil.
type Cluster struct {
	Etcd     *etcd.Client
	API      *apiserver.Client
	Manifest *staticpod.Manifest
	// EtcdConfig is what Etcd was dialled with.
	EtcdConfig etcd.Config
	// Options open the same cluster from any working directory.
	Options Options
}

// SetKMSv1Gate sets this process's feature gate, which is where Kubernetes' loader
// looks for it.
func SetKMSv1Gate(value string) error {
	return utilfeature.DefaultMutableFeatureGate.Set("KMSv1=" + value)
}

// Open reads the files that o names, and connects to nothing. It also calls
// SetKMSv1Gate, so call it before loading a config.
func (o Options) Open() (*Cluster, error) {
	var err error
	for _, path := range []*string{&o.EtcdCAFile, &o.EtcdCertFile, &o.EtcdKeyFile, &o.Kubeconfig, &o.Manifest, &o.ManifestCopy} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	c := &Cluster{Options: o}
	if o.Manifest != "" {
		if c.Manifest, err = o.loadManifest(); err != nil {
			return nil, fmt.Errorf("--apiserver-manifest: %w", err)
		}
		if err := o.fillFrom(c.Manifest); err != nil {
			return nil, err
		}
	}
	if err := o.validate(); err != nil {
		return nil, err
	}
	if o.KMSv1 != "" {
		if err := SetKMSv1Gate(o.KMSv1); err != nil {
			return nil, fmt.Errorf("feature gates: %w", err)
		}
	}
	if o.Kubeconfig != "" {
		if c.API, err = APIServer(c.Manifest, o.Kubeconfig, o.APIServerURL); err != nil {
			return nil, err
		}
	}
	if len(o.EtcdServers) > 0 {
		c.EtcdConfig = etcd.Config{
			Servers: o.EtcdServers, Overrides: o.EtcdOverrides, Prefix: o.EtcdPrefix,
			CAFile: o.EtcdCAFile, CertFile: o.EtcdCertFile, KeyFile: o.EtcdKeyFile,
		}
		if c.Etcd, err = etcd.Dial(c.EtcdConfig); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (o Options) loadManifest() (*staticpod.Manifest, error) {
	manifest, err := staticpod.Read(o.Manifest)
	if errors.Is(err, fs.ErrNotExist) {
		if kept, err := staticpod.Read(o.ManifestCopy); err == nil {
			return kept, nil
		}
	}
	return manifest, err
}

// APIServer uses a kubeconfig's credentials with the server at url, or else with
// that of a static Pod, since the kubeconfig's own address may be a load balancer's.
// The Pod may be nil.
func APIServer(pod *staticpod.Manifest, kubeconfig, url string) (*apiserver.Client, error) {
	cfg := apiserver.Config{Kubeconfig: kubeconfig, URL: url}
	if pod != nil {
		advertised, _ := pod.Flag("advertise-address")
		cfg.Names = []string{advertised}
	}
	if pod != nil && url == "" {
		var err error
		if cfg.URL, err = pod.URL(); err != nil {
			return nil, err
		}
	}
	return apiserver.New(cfg)
}

// fillFrom completes o. A setting that o has is not looked up, so a flag can
// stand in for whatever the manifest gives in a form that cannot be followed.
func (o *Options) fillFrom(m *staticpod.Manifest) error {
	if len(o.EtcdServers) == 0 {
		o.EtcdServers = m.List("etcd-servers")
		if len(o.EtcdServers) == 0 {
			return fault.Errorf("%s: container %q has no --etcd-servers among its command and args", m.Path, m.Container.Name).
				WithHint("name kube-apiserver's manifest; if that starts it from a shell, pass the --etcd-* flags")
		}
	}
	if len(o.EtcdOverrides) == 0 {
		o.EtcdOverrides = m.List("etcd-servers-overrides")
	}
	if o.EtcdPrefix == "" {
		o.EtcdPrefix, _ = m.Flag("etcd-prefix")
	}
	if o.KMSv1 == "" {
		o.KMSv1, _ = m.FeatureGate("KMSv1")
	}
	var err error
	for _, file := range []struct {
		flag string
		path *string
	}{{"etcd-cafile", &o.EtcdCAFile}, {"etcd-certfile", &o.EtcdCertFile}, {"etcd-keyfile", &o.EtcdKeyFile}} {
		if *file.path != "" {
			continue
		}
		if *file.path, err = m.File(file.flag); err != nil {
			return fault.Wrap(err).WithHint("pass --%s with the file's path on this machine", file.flag)
		}
	}
	if o.Kubeconfig != "" && o.APIServerURL == "" {
		if o.APIServerURL, err = m.URL(); err != nil {
			return fault.Wrap(err).WithHint("pass --apiserver-url")
		}
	}
	return nil
}

func (o *Options) validate() error {
	if o.APIServerURL != "" && o.Kubeconfig == "" {
		return errors.New("--apiserver-url needs --kubeconfig, for the credentials")
	}
	if len(o.EtcdServers) == 0 && (len(o.EtcdOverrides) > 0 || o.EtcdCAFile+o.EtcdCertFile+o.EtcdKeyFile+o.EtcdPrefix != "") {
		return errors.New("the other --etcd-* flags need --etcd-servers or --apiserver-manifest")
	}
	return nil
}

// Close ends the cluster's connections.
func (c *Cluster) Close() {
	if c.Etcd != nil {
		_ = c.Etcd.Close()
	}
	if c.API != nil {
		c.API.Close()
	}
}

// Published returns the config that the manifest names, or nil if there is none
// yet. It is also nil if that is the file at except: edited in place, a file
// says nothing of what the API server has loaded.
func (c *Cluster) Published(except string) (*config.File, error) {
	if c.Manifest == nil {
		return nil, nil
	}
	path, err := c.Manifest.EncryptionConfig()
	if err != nil || path == "" {
		return nil, err
	}
	f, err := config.Open(path)
	if errors.Is(err, fs.ErrNotExist) || statedir.SameFile(path, except) {
		return nil, nil
	}
	return f, err
}
