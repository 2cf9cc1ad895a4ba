package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Config is the flags of "keyturn run".
type Config struct {
	// Publish may be empty: then the published file is kept in StateDir.
	Source, Publish, StateDir string
	Listen, MemberName        string
	Version                   string
	// ScanInterval is 0 for no periodic scan.
	Drain, ScanInterval time.Duration
	KMSProbeInterval    time.Duration
	// SingleServer is the word of the operator that no other API server shares the cluster.
	SingleServer           bool
	AutoRewrite, AutoScrub bool
	RewriteConcurrency     int
	RewriteQPS             float64
	// ShareSecrets is empty for no sharing.
	ShareSecrets []share.Secret
	Schedule     rotation.Policy
	Recovery     recovery.Choice
	// ClientCA, if set, is the CA with which the daemon renews its client certificate.
	ClientCA string
	// Cluster is not nil, but any of its parts may be.
	Cluster *connect.Cluster
	Hooks   *hooks.Hooks
	// Reload asks for a pass.
	Reload <-chan os.Signal
}

var memberName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,252}$`)

// Validate returns what is wrong with the flags.
func (c Config) Validate() error {
	switch {
	case c.Source == "":
		return errors.New("--config is required")
	case c.StateDir == "":
		return errors.New("--state-dir must not be empty")
	case !memberName.MatchString(c.MemberName):
		return fmt.Errorf("--member-name %q must be letters, digits, dots, dashes and underscores", c.MemberName)
	case c.Drain < 0 || c.ScanInterval < 0:
		return errors.New("--drain and --scan-interval must not be negative")
	case c.KMSProbeInterval < time.Second:
		return errors.New("--kms-probe-interval must be at least 1s")
	case c.Schedule.Every != 0 && c.Schedule.Every < time.Minute:
		return errors.New("--rotate-every must be at least a minute")
	case c.Schedule.Keep < 0:
		return errors.New("--rotate-keep must not be negative")
	case c.RewriteConcurrency < 0 || c.RewriteConcurrency > rewrite.MaxConcurrency || !(c.RewriteQPS >= 0):
		return fmt.Errorf("--rewrite-concurrency must be from 0 to %d, and --rewrite-qps must not be negative", rewrite.MaxConcurrency)
	}
	if _, _, err := net.SplitHostPort(c.Listen); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	return errors.Join(c.validatePaths(), c.validateCluster())
}

func (c Config) validatePaths() error {
	published := c.Publish
	if published == "" {
		published = filepath.Join(c.StateDir, statedir.OwnPublished)
	}
	published, err := statedir.Resolve(published)
	if err != nil {
		return fmt.Errorf("--publish: %w", err)
	}
	if statedir.SameFile(c.Source, published) {
		return fault.Errorf("the source and the published file are both %s, so every edit would reach the API server unchecked", published).
			WithHint("copy the file, and give --config the copy")
	}
	if info, err := os.Stat(published); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--publish: %s is not a regular file", published)
	}
	return nil
}

func (c Config) validateCluster() error {
	etcd, api := c.Cluster.Etcd, c.Cluster.API
	switch {
	case etcd != nil && api == nil:
		return errors.New("with etcd flags, --kubeconfig is required: without it nothing could ever be confirmed")
	case c.AutoRewrite && etcd == nil:
		return errors.New("--auto-rewrite needs the etcd flags and --kubeconfig")
	case c.AutoScrub && etcd == nil:
		return errors.New("--auto-scrub needs the etcd flags and --kubeconfig")
	case len(c.ShareSecrets) > 0 && etcd == nil:
		return errors.New("--share-secret needs the etcd flags and --kubeconfig")
	case len(c.Recovery.Recipients) > 0 && etcd == nil:
		return errors.New("--recovery-key needs the etcd flags and --kubeconfig: the keys are sealed inside etcd")
	case c.Schedule.Every > 0 && etcd == nil:
		return errors.New("--rotate-every needs the etcd flags and --kubeconfig")
	case c.ClientCA != "" && (api == nil || api.CertificateFile() == ""):
		return errors.New("--client-ca-file needs a --kubeconfig that names one file for both its certificate and its key, as the installer's does")
	case api == nil:
		return nil
	case c.Publish == "":
		return errors.New("with cluster flags, --publish is required: it is the file that the API server reads")
	}
	if etcd != nil {
		if _, err := ledger.NewStore(etcd); err != nil {
			return err
		}
	}
	return api.RequireLocal()
}

// FollowManifest takes from the API server's manifest what the flags left out.
func (c *Config) FollowManifest(drainGiven bool) (err error) {
	m := c.Cluster.Manifest
	if value, ok := m.Flag("request-timeout"); ok && !drainGiven {
		timeout, _ := time.ParseDuration(value) // the API server would not have started
		c.Drain = max(c.Drain, timeout)
	}
	if c.Publish == "" {
		c.Publish, err = m.EncryptionConfig()
	}
	return err
}
