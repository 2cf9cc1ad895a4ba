// Package upkeep finds what an installation has outgrown, before a rotation or
// an upgrade of Kubernetes trips over it. It only reads.
package upkeep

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

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// notice is how long before its end a certificate is warned of. The installer
// renews one in its last six months, so a cluster that is kept up never sees this.
const notice = 60 * 24 * time.Hour

// Installation is a daemon and what it has been given.
type Installation struct {
	API *apiserver.Client
	// Manifest is the path of the API server's static Pod, or "".
	Manifest string
	// Configs are the source and the published file, as far as there are any.
	Configs []*config.File
	// Service means that systemd runs the daemon, and not the kubelet.
	Service bool
}

// Warnings returns what will not do, each with the command that mends it. An
// error means that the API server gave no answer, and the list may be short.
func (i Installation) Warnings(ctx context.Context, now time.Time) ([]string, error) {
	server, _ := staticpod.Read(i.Manifest) // there may be none, or it may be moved away
	warnings := slices.Concat(i.certificate(now), i.mounts(server))
	// A server that is starting denies everything, until it has read the RBAC.
	if _, err := i.API.Bytes(ctx, apiserver.Request{Path: "/readyz", Accept: "*/*"}); err != nil {
		return warnings, err
	}
	rights, rightsErr := i.rights(ctx)
	record, recordErr := i.record(ctx, server)
	return slices.Concat(warnings, rights, record), errors.Join(rightsErr, recordErr)
}

func (i Installation) remedy() string {
	if i.Service || i.Manifest == "" {
		return `run "keyturn install systemd --apply" again, with the flags that you first gave it`
	}
	return `run "keyturn install kubeadm --apply"`
}

func (i Installation) certificate(now time.Time) []string {
	expiry, ok := i.API.CertificateExpiry()
	if !ok || expiry.Sub(now) > notice {
		return nil
	}
	verb := "expires"
	if expiry.Before(now) {
		verb = "expired"
	}
	return []string{fmt.Sprintf("keyturn's client certificate %s on %s, and without it no change can be confirmed; to renew it, %s",
		verb, expiry.UTC().Format(time.DateOnly), i.remedy())}
}

func (i Installation) rights(ctx context.Context) ([]string, error) {
	encrypted := map[string]bool{}
	for _, file := range i.Configs {
		for pattern := range file.Shape().Rules {
			if file.Shape().Encrypts(pattern) {
				encrypted[pattern] = true
			}
		}
	}
	var denied []string
	for _, pattern := range slices.Sorted(maps.Keys(encrypted)) {
		plural, group := resource.Split(pattern)
		for _, verb := range []string{"update", "get"} {
			allowed, err := i.API.May(ctx, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: plural})
			if err != nil {
				return nil, err
			}
			if !allowed {
				denied = append(denied, pattern)
				break
			}
		}
	}
	if len(denied) == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("keyturn's RBAC does not let it rewrite %s; %s", text.Safe(strings.Join(denied, ", ")), i.remedy())}, nil
}

func (i Installation) plugins() []config.Entry {
	var plugins []config.Entry
	for _, file := range i.Configs {
		plugins = append(plugins, file.KMSEntries()...)
	}
	return plugins
}

func (i Installation) mounts(server *staticpod.Manifest) (warnings []string) {
	if server == nil {
		return nil
	}
	for _, plugin := range i.plugins() {
		socket, ok := kubeadm.Socket(plugin)
		if !ok {
			continue
		}
		_, volume := server.MountOver(socket)
		_, err := os.Stat(filepath.Dir(socket))
		var lacking string
		switch {
		case volume == nil:
			lacking = "the API server"
		case err != nil && !i.Service: // in a Pod, only a mount makes the directory
			lacking = "keyturn"
		default:
			continue
		}
		remedy := i.remedy()
		if i.Service {
			remedy = "mount its directory in " + server.Path
		}
		warning := text.Safe(fmt.Sprintf("%s has no mount for %s, the socket of %s; %s", lacking, socket, plugin.Key, remedy))
		if !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (i Installation) record(ctx context.Context, server *staticpod.Manifest) ([]string, error) {
	if server == nil || !kubeadm.Rendered(server) {
		return nil, nil
	}
	settings := kubeadm.SettingsOf(server, i.plugins())
	if settings.Config == "" {
		return nil, nil // an upgrade has nothing to take away
	}
	remedy := i.remedy() + " once keyturn is on every control-plane machine"
	if i.Service {
		remedy = `add them with "kubectl -n kube-system edit configmap kubeadm-config"`
	}
	switch edit, err := settings.Edit(ctx, i.API); {
	case errors.Is(err, kubeadm.ErrNoDocument):
		return nil, nil // nothing renders the Pod from it that keyturn knows of
	case apiserver.Code(err) == http.StatusForbidden:
		return []string{"keyturn's RBAC does not let it check that kubeadm's ClusterConfiguration has the encryption flags; " + i.remedy()}, nil
	case err != nil || edit.Before == edit.After:
		return nil, err
	}
	return []string{`kubeadm's ClusterConfiguration lacks the API server's encryption flags or mounts, ` +
		`so a plain "kubeadm upgrade" could leave stored objects unreadable; ` + remedy}, nil
}
