package install

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// User is who keyturn is to the API server.
const User = "keyturn"

const (
	// validity is that of kubeadm's own certificates.
	validity = 365 * 24 * time.Hour
	// backdate allows for a clock that is set back after the installation.
	backdate = 5 * time.Minute
)

// planCredentials gives keyturn a client certificate, since neither a static
// Pod nor a service has a service account. The certificate is a file beside the
// kubeconfig, which client-go reads again, so a renewal needs no restart.
func (s *setup) planCredentials() error {
	kubeconfigPath, certPath := s.tree.kubeconfig(), s.tree.certificate()
	if s.host.exists(kubeconfigPath) && !s.host.exists(certPath) {
		return nil // the operator's own
	}
	ca, err := s.loadCA()
	if err != nil {
		return fault.Errorf("cannot issue keyturn's certificate: %w", err).
			WithHint("with an external CA, put a kubeconfig for the user %q at %s, with its certificates embedded", User, kubeconfigPath)
	}
	s.dir(filepath.Dir(certPath), "for keyturn's credentials")
	if !s.certificateLasts(ca.Leaf) {
		data, err := issue(ca, s.common.Now)
		if err != nil {
			return fmt.Errorf("issuing keyturn's certificate: %w", err)
		}
		expiry := s.common.Now.Add(validity).UTC().Format(time.DateOnly)
		s.secret(certPath, fmt.Sprintf("a client certificate and key for the user %q, valid until %s", User, expiry), data)
		s.next("keyturn's certificate expires on %s. This command renews it in its last six months, and the daemon warns in its last two.", expiry)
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

// loadCA returns the CA that the API server trusts for clients. Its key lies
// beside it, named as kubeadm or as cfssl names it.
func (s *setup) loadCA() (tls.Certificate, error) {
	certPath, err := s.server.File("client-ca-file")
	if err != nil {
		return tls.Certificate{}, err
	}
	if certPath == "" {
		return tls.Certificate{}, fmt.Errorf("%s has no --client-ca-file", s.server.Path)
	}
	stem := strings.TrimSuffix(certPath, filepath.Ext(certPath))
	keyPath := stem + ".key"
	if s.host.exists(stem + "-key.pem") {
		keyPath = stem + "-key.pem"
	}
	return tls.LoadX509KeyPair(s.host.path(certPath), s.host.path(keyPath))
}

// certificateLasts reports whether the certificate in place is ca's, and has
// half its life left.
func (s *setup) certificateLasts(ca *x509.Certificate) bool {
	path := s.host.path(s.tree.certificate())
	pair, err := tls.LoadX509KeyPair(path, path)
	return err == nil && pair.Leaf.CheckSignatureFrom(ca) == nil && pair.Leaf.NotAfter.After(s.common.Now.Add(validity/2))
}

// issue returns a certificate and its key as one file, which can be replaced
// atomically. It names no group, so it has only the rights bound to User.
func issue(ca tls.Certificate, now time.Time) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{CommonName: User},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(validity),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, ca.Leaf, key.Public(), ca.PrivateKey.(crypto.Signer))
	if err != nil {
		return nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM...), err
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
