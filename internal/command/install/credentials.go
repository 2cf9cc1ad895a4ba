package install

import (
	"crypto/tls"
	"fmt"
	"path/filepath"

	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// User is who keyturn is to the API server.
const User = clientcert.User

// planCredentials gives keyturn a client certificate. That is a file beside the
// kubeconfig, which client-go reads again, so a renewal needs no restart.
func (s *setup) planCredentials() error {
	kubeconfigPath, certPath := s.tree.kubeconfig(), s.tree.certificate()
	if s.hasOwnKubeconfig() {
		return nil
	}
	ca, err := s.loadCA()
	if err != nil {
		return fault.Errorf("cannot issue keyturn's certificate: %w", err).
			WithHint("with an external CA, put a kubeconfig for the user %q at %s, with its certificates embedded", User, kubeconfigPath)
	}
	s.dir(filepath.Dir(certPath), "for keyturn's credentials")
	if !clientcert.Lasts(s.host.path(certPath), ca.Leaf, s.common.Now) {
		data, err := clientcert.Issue(ca, s.common.Now)
		if err != nil {
			return fmt.Errorf("issuing keyturn's certificate: %w", err)
		}
		s.secret(certPath, fmt.Sprintf("a client certificate for the user %q, which keyturn renews", User), data)
	}
	return s.planKubeconfig()
}

// planKubeconfig leaves an earlier kubeconfig alone for as long as it trusts the
// API server, since the operator may have edited it.
func (s *setup) planKubeconfig() error {
	path := s.tree.kubeconfig()
	serving, err := s.servingChain()
	if err != nil {
		return err
	}
	if s.host.exists(path) {
		s.servingCA = s.trustedBy(path)
		if s.servingCA == "" || s.signed(s.servingCA, serving) {
			return nil
		}
	}
	if s.servingCA, err = s.findServingCA(serving); err != nil {
		return fault.Wrap(err).
			WithHint("put that CA's certificate beside it, or a kubeconfig of your own for the user %q at %s, with its certificates embedded", User, path)
	}
	data, err := s.kubeconfig(serverName(serving))
	if err != nil {
		return err
	}
	s.secret(path, "keyturn's kubeconfig, which trusts "+s.servingCA, data)
	return nil
}

// hasOwnKubeconfig reports whether the credentials are the operator's, and not the installer's.
func (s *setup) hasOwnKubeconfig() bool {
	return s.host.exists(s.tree.kubeconfig()) && !s.host.exists(s.tree.certificate())
}

// loadCA returns the CA that the API server trusts for clients, and notes it for the daemon.
func (s *setup) loadCA() (ca tls.Certificate, err error) {
	if s.clientCA, err = s.server.File("client-ca-file"); err != nil {
		return ca, err
	}
	if s.clientCA == "" {
		return ca, fmt.Errorf("%s has no --client-ca-file", s.server.Path)
	}
	return clientcert.LoadCA(s.host.path(s.clientCA))
}

func (s *setup) kubeconfig(serverName string) ([]byte, error) {
	server, err := s.server.URL()
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: User,
		Clusters: []clientcmdv1.NamedCluster{{Name: "local", Cluster: clientcmdv1.Cluster{
			Server: server, TLSServerName: serverName, CertificateAuthority: s.servingCA,
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: User, AuthInfo: clientcmdv1.AuthInfo{
			ClientCertificate: s.tree.certificate(), ClientKey: s.tree.certificate(),
		}}},
		Contexts: []clientcmdv1.NamedContext{{Name: User, Context: clientcmdv1.Context{Cluster: "local", AuthInfo: User}}},
	})
}
