package checks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// certificateNotice is how long before its end a certificate is a fault. The daemon renews
// its own long before, so this is for one that an external CA has signed.
const certificateNotice = 30 * 24 * time.Hour

// Installation is what a daemon has been given. Its checks find what it has outgrown,
// before a rotation or an upgrade of Kubernetes trips over it.
type Installation struct {
	// Configs are the source and the published file, as far as there are any.
	Configs []*config.File
	// Service means that systemd runs the daemon, and not the kubelet.
	Service bool
	Now     time.Time
}

// Probe returns the findings by name, for Facts.Found. It only reads.
func (i Installation) Probe(ctx context.Context, cluster *connect.Cluster) map[string]status.Finding {
	s := &subject{Installation: i, Cluster: *cluster}
	s.Manifest, _ = staticpod.Read(cluster.Options.Manifest) // as it is now; there may be none, or it may be moved away
	return s.probe(ctx, inUpkeep)
}

func (s *subject) remedy() string {
	if s.Service || s.Cluster.Options.Manifest == "" {
		return `run "keyturn install systemd --apply" again`
	}
	return `run "keyturn install kubeadm --apply"`
}

func (s *subject) checkCertificate(context.Context) (string, error) {
	expiry, ok := s.API.CertificateExpiry()
	if !ok || expiry.Sub(s.Now) > certificateNotice {
		return "keyturn's credentials are not about to expire", nil
	}
	verb := "expires"
	if expiry.Before(s.Now) {
		verb = "expired"
	}
	return "", fault.Errorf("keyturn's client certificate %s on %s, and without it no change can be confirmed", verb, expiry.UTC().Format(time.DateOnly)).
		WithHint("to renew it, %s", s.remedy())
}

func (s *subject) checkRBAC(ctx context.Context) (string, error) {
	// A server that is starting denies everything, until it has read the RBAC.
	if err := s.API.Ready(ctx); err != nil {
		return "", fault.Unknown(err)
	}
	var patterns []string
	for _, file := range s.Configs {
		for pattern := range file.Shape().Rules {
			if file.Shape().Encrypts(pattern) {
				patterns = append(patterns, pattern)
			}
		}
	}
	denied, err := s.denied(ctx, slices.Compact(slices.Sorted(slices.Values(patterns))))
	if err != nil {
		return "", fault.Unknown(err)
	}
	if len(denied) > 0 {
		names := text.Safe(strings.Join(slices.Sorted(maps.Keys(denied)), ", "))
		return "", fault.Errorf("keyturn's RBAC does not let it rewrite %s", names).WithHint("%s", s.remedy())
	}
	return "keyturn may rewrite each encrypted resource", nil
}

func (s *subject) plugins() (plugins []config.Entry) {
	for _, file := range s.Configs {
		plugins = append(plugins, file.KMSEntries()...)
	}
	return plugins
}

func (s *subject) checkMounts(context.Context) (string, error) {
	if s.Manifest == nil {
		return "", notApplicable("there is no manifest")
	}
	var missing []string
	for _, plugin := range s.plugins() {
		socket, ok := kubeadm.Socket(plugin)
		if !ok {
			continue
		}
		_, volume := s.Manifest.MountOver(socket)
		_, err := os.Stat(filepath.Dir(socket))
		var who string
		switch {
		case volume == nil:
			who = "the API server"
		case err != nil && !s.Service: // in a Pod, only a mount makes the directory
			who = "keyturn"
		default:
			continue
		}
		if line := text.Safe(fmt.Sprintf("%s has no mount for %s, the socket of %s", who, socket, plugin.Key)); !slices.Contains(missing, line) {
			missing = append(missing, line)
		}
	}
	if len(missing) == 0 {
		return "each KMS socket is mounted", nil
	}
	remedy := s.remedy()
	if s.Service {
		remedy = "mount its directory in " + text.Safe(s.Manifest.Path)
	}
	return "", fault.Errorf("%s", strings.Join(missing, "; ")).WithHint("%s", remedy)
}

func (s *subject) checkClusterConfiguration(ctx context.Context) (string, error) {
	if s.Manifest == nil || !kubeadm.Rendered(s.Manifest) {
		return "", notApplicable("kubeadm has not rendered the API server's Pod")
	}
	settings := kubeadm.SettingsOf(s.Manifest, s.plugins())
	if settings.Config == "" {
		return "", notApplicable("an upgrade has no encryption flag to take away")
	}
	if err := s.API.Ready(ctx); err != nil { // as in checkRBAC
		return "", fault.Unknown(err)
	}
	switch edit, err := settings.Edit(ctx, s.API); {
	case errors.Is(err, kubeadm.ErrNoDocument):
		return "", notApplicable("the cluster has no ClusterConfiguration")
	case apiserver.Code(err) == http.StatusForbidden:
		return "", fault.Errorf("keyturn's RBAC does not let it check that kubeadm's ClusterConfiguration has the encryption flags").WithHint("%s", s.remedy())
	case err != nil:
		return "", fault.Unknown(err)
	case edit.Before == edit.After:
		return "kubeadm's ClusterConfiguration has the encryption flags", nil
	}
	remedy := s.remedy() + " once keyturn is on every control-plane machine"
	if s.Service {
		remedy = `add them with "kubectl -n kube-system edit configmap kubeadm-config"`
	}
	return "", fault.Errorf(`kubeadm's ClusterConfiguration lacks the API server's encryption flags or mounts, so a plain "kubeadm upgrade" could leave stored objects unreadable`).
		WithHint("%s", remedy)
}
