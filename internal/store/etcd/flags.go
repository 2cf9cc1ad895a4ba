package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func checkServers(servers []string) error {
	if len(servers) == 0 {
		return errors.New("no server given")
	}
	for _, server := range servers {
		if strings.HasPrefix(server, "unix:") || strings.HasPrefix(server, "unixs:") {
			continue
		}
		withScheme := server
		if !strings.Contains(server, "://") {
			withScheme = "http://" + server
		}
		u, err := url.Parse(withScheme)
		if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https"}, u.Scheme) {
			return fault.Errorf("%q is not an etcd address", server).WithHint("write it like https://127.0.0.1:2379")
		}
	}
	return nil
}

// parseOverrides returns the servers of each resource. As in kube-apiserver,
// the last mention of a resource wins.
func parseOverrides(overrides []string) (map[string][]string, error) {
	byResource := map[string][]string{}
	for _, override := range overrides {
		name, list, _ := strings.Cut(override, "#")
		group, plural, _ := strings.Cut(name, "/")
		if plural == "" || list == "" || strings.Contains(plural, "/") || strings.Contains(list, "#") {
			return nil, fault.Errorf("%q is not GROUP/RESOURCE#SERVERS", override).WithHint("write it like /events#https://a:2379;https://b:2379")
		}
		servers := strings.Split(list, ";")
		if err := checkServers(servers); err != nil {
			return nil, err
		}
		byResource[schema.GroupResource{Group: group, Resource: plural}.String()] = servers
	}
	return byResource, nil
}

// tls returns nil if no file is named, which leaves the choice to each
// server's scheme.
func (cfg Config) tls() (*tls.Config, error) {
	if cfg.CAFile == "" && cfg.CertFile == "" && cfg.KeyFile == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if cfg.CAFile != "" {
		pem, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--etcd-cafile: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--etcd-cafile: %s holds no PEM certificate", cfg.CAFile)
		}
	}
	if (cfg.CertFile == "") != (cfg.KeyFile == "") {
		return nil, errors.New("--etcd-certfile and --etcd-keyfile must be given together")
	}
	if cfg.CertFile != "" {
		// A daemon outlives its certificate, which kubeadm renews in place.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("--etcd-certfile and --etcd-keyfile: %w", err)
		}
	}
	return config, nil
}
