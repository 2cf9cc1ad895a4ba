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

	"github.com/keyturn-project/keyturn/internal/fault"
)

// User is who the sidecar is to the API server.
const User = "keyturn"

const (
	// validity is that of kubeadm's own certificates.
	validity = 365 * 24 * time.Hour
	// backdate allows for a clock that is set back after the installation.
	backdate = 5 * time.Minute
)

// planCredentials gives the sidecar a client certificate, since a static Pod
// has no service account. The certificate is a file beside the kubeconfig,
// which client-go reads again, so a renewal needs no restart.
func (k *kubeadm) planCredentials() error {
	kubeconfigPath, certPath := k.layout.kubeconfig(), k.layout.certificate()
	if k.host.exists(kubeconfigPath) && !k.host.exists(certPath) {
		return nil // the operator's own
	}
	ca, err := k.loadCA()
	if err != nil {
		return fault.Errorf("cannot issue the sidecar's certificate: %w", err).
			WithHint("with an external CA, put a kubeconfig for the user %q at %s, with its certificates embedded", User, kubeconfigPath)
	}
	k.dir(filepath.Dir(certPath), "for the sidecar's credentials")
	if !k.certificateLasts(ca.Leaf) {
		data, err := issue(ca, k.Now)
		if err != nil {
			return fmt.Errorf("issuing the sidecar's certificate: %w", err)
		}
		expiry := k.Now.Add(validity).UTC().Format(time.DateOnly)
		k.secret(certPath, fmt.Sprintf("a client certificate and key for the user %q, valid until %s", User, expiry), data)
		k.next("The sidecar's certificate expires on %s, and kubeadm does not renew it. This command does, in its last six months.", expiry)
	}
	if k.host.exists(kubeconfigPath) {
		return nil
	}
	data, err := k.kubeconfig()
	if err != nil {
		return err
	}
	k.secret(kubeconfigPath, "the sidecar's kubeconfig", data)
	return nil
}

// loadCA returns the CA that the API server trusts for clients. kubeadm keeps
// its key beside it.
func (k *kubeadm) loadCA() (tls.Certificate, error) {
	certPath, err := k.pod.File("client-ca-file")
	if err != nil {
		return tls.Certificate{}, err
	}
	if certPath == "" {
		return tls.Certificate{}, fmt.Errorf("%s has no --client-ca-file", k.Manifest)
	}
	return tls.LoadX509KeyPair(k.host.path(certPath), k.host.path(strings.TrimSuffix(certPath, filepath.Ext(certPath))+".key"))
}

// certificateLasts reports whether the certificate in place is ca's, and has
// half its life left.
func (k *kubeadm) certificateLasts(ca *x509.Certificate) bool {
	path := k.host.path(k.layout.certificate())
	pair, err := tls.LoadX509KeyPair(path, path)
	return err == nil && pair.Leaf.CheckSignatureFrom(ca) == nil && pair.Leaf.NotAfter.After(k.Now.Add(validity/2))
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

func (k *kubeadm) kubeconfig() ([]byte, error) {
	server, err := k.pod.URL()
	if err != nil {
		return nil, err
	}
	ca, err := k.pod.File("client-ca-file")
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: User,
		Clusters: []clientcmdv1.NamedCluster{{Name: "local", Cluster: clientcmdv1.Cluster{
			// kubeadm's serving certificate always has this name, and never a loopback address.
			Server: server, TLSServerName: "kubernetes", CertificateAuthority: ca,
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: User, AuthInfo: clientcmdv1.AuthInfo{
			ClientCertificate: k.layout.certificate(), ClientKey: k.layout.certificate(),
		}}},
		Contexts: []clientcmdv1.NamedContext{{Name: User, Context: clientcmdv1.Context{Cluster: "local", AuthInfo: User}}},
	})
}
