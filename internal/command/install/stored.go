package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// etcdTimeout bounds each request, so that an etcd that is down is soon known to be.
const etcdTimeout = 10 * time.Second

// requireReadableData guards the first config of an API server that has none.
// It may have had one, and lost the flag in an upgrade: then the keys are in a
// file that nothing names any more, and a new key of the same name would bury them.
func (s *setup) requireReadableData(ctx context.Context) error {
	const unchecked = "Nothing has checked that etcd holds no objects under keys that the source lacks"
	if s.host != "" {
		s.warn("%s, because --root is another machine.", unchecked)
		return nil
	}
	stored, err := s.scan(ctx)
	if err != nil && (s.common.Offline || s.host.exists(s.sourcePath)) {
		s.warn("%s: %s", unchecked, fault.Message(err))
		return nil
	}
	if err != nil {
		return fault.Unknown(fault.Errorf("no key was made, because etcd may already hold encrypted objects: %w", err).
			WithHint("start etcd; or, if you know that it holds none, run \"keyturn init %s\" first", text.ShellWord(s.sourcePath)))
	}
	var lost []string
	for _, u := range stored.Usage {
		// The daemon adds the source's plugins once it has proved them.
		lacksPlugin := u.Key.Provider.IsKMS() && !s.source.Shape().Reads(u.Resource, u.Key)
		if u.Unreadable > 0 && (u.Key.Provider.IsStatic() || lacksPlugin) {
			lost = append(lost, text.Safe(text.Count(u.Unreadable, "object")+" ("+u.Resource+") under "+u.Key.String()))
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fault.Errorf("the API server has no encryption config, but etcd holds %s\n"+
		"  Only the config that encrypted them can read them. Nothing was changed.", strings.Join(lost, ", ")).
		WithHint("find that config, perhaps on another machine or in a backup of the manifest, and pass it with --config;\n"+
			"  \"keyturn scan --config FILE %s\" tells whether it is the one", text.ShellLine(s.clusterFlags...))
}

// requireSafeRestart guards a restart of the API server. It empties a cache that
// may hold the last copy of a key which a KMS has lost.
func (s *setup) requireSafeRestart(ctx context.Context) error {
	if current, _ := s.currentConfig(); s.host != "" || current == "" || s.published == nil {
		return nil
	}
	client, err := s.dialEtcd()
	var found *scan.Result
	if err == nil {
		defer func() { _ = client.Close() }()
		found, err = scan.FindLost(kmsclient.WithMounts(ctx, s.server), scan.Etcd(client), s.published)
	}
	switch {
	case err != nil && len(s.published.KMSEntries()) > 0:
		s.warn("Nothing has checked that the KMS still decrypts what is stored, as it must once the API server restarts: %s", fault.Message(err))
	case err != nil || len(found.Lost) == 0:
	case s.common.Offline:
		s.warn("%v", found.Lost.Err())
	default:
		return fmt.Errorf("nothing was changed: %w\n  If the API server has lost them already, --kubeconfig=\"\" goes on regardless", found.Lost.Err())
	}
	return nil
}

// scan reads the API server's etcd with the first published file.
func (s *setup) scan(ctx context.Context) (*scan.Result, error) {
	client, err := s.dialEtcd()
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	return scan.Run(ctx, scan.Etcd(client), scan.Options{Config: s.published, Timeout: etcdTimeout})
}

func (s *setup) dialEtcd() (*etcd.Client, error) {
	cfg, err := etcdOf(s.server)
	if err != nil {
		return nil, err
	}
	return etcd.Dial(cfg)
}

// etcdOf returns an API server's etcd settings, with its files as the machine sees them.
func etcdOf(server *staticpod.Manifest) (etcd.Config, error) {
	cfg := etcd.Config{Servers: server.List("etcd-servers"), Overrides: server.List("etcd-servers-overrides")}
	cfg.Prefix, _ = server.Flag("etcd-prefix")
	var caErr, certErr, keyErr error
	cfg.CAFile, caErr = server.File("etcd-cafile")
	cfg.CertFile, certErr = server.File("etcd-certfile")
	cfg.KeyFile, keyErr = server.File("etcd-keyfile")
	return cfg, errors.Join(caErr, certErr, keyErr)
}
