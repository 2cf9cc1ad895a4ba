package install

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

// servingChain returns the certificate that the API server presents, with any
// that it sends along. It is nil if there is no such file to read.
func (s *setup) servingChain() ([]*x509.Certificate, error) {
	path, err := s.server.File("tls-cert-file")
	if err != nil || path == "" || !s.host.exists(path) {
		return nil, err
	}
	return s.certificates(path)
}

func (s *setup) certificates(path string) ([]*x509.Certificate, error) {
	data, err := s.host.read(path)
	if err != nil {
		return nil, err
	}
	certificates, err := cert.ParseCertsPEM(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certificates, nil
}

// findServingCA returns the file of the CA that signed the API server's
// certificate. No flag names it. In kubeadm it is the clients' CA too, and other
// distributions keep it beside the certificate.
func (s *setup) findServingCA(serving []*x509.Certificate) (string, error) {
	clientCA, err := s.server.File("client-ca-file")
	if err != nil {
		return "", err
	}
	certPath, err := s.server.File("tls-cert-file")
	if err != nil {
		return "", err
	}
	if certPath == "" {
		return "", fmt.Errorf("%s has no --tls-cert-file, so nothing says which CA signed the API server's certificate", s.server.Path)
	}
	candidates := []string{clientCA}
	entries, _ := os.ReadDir(s.host.path(filepath.Dir(certPath))) // without it, the one candidate is left
	for _, entry := range entries {
		if path := filepath.Join(filepath.Dir(certPath), entry.Name()); path != certPath {
			candidates = append(candidates, path)
		}
	}
	i := slices.IndexFunc(candidates, func(path string) bool { return s.signed(path, serving) })
	if i < 0 {
		return "", fmt.Errorf("the API server's certificate %s is from %q, which is neither the CA in %s nor one beside it",
			certPath, serving[0].Issuer.CommonName, clientCA)
	}
	return candidates[i], nil
}

// signed reports whether the CAs in a file vouch for a chain. It is true for no
// chain at all, as on a machine whose certificates are yet to be made.
func (s *setup) signed(caPath string, chain []*x509.Certificate) bool {
	if chain == nil {
		return true
	}
	roots, _ := s.certificates(caPath) // any other file vouches for nothing
	// Whether the certificate has expired is not the question here.
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: chain[0].NotBefore}
	for _, root := range roots {
		options.Roots.AddCert(root)
		if root.NotBefore.After(options.CurrentTime) && root.NotBefore.Before(chain[0].NotAfter) {
			options.CurrentTime = root.NotBefore
		}
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}

// trustedBy returns the CA file that a kubeconfig names, or "".
func (s *setup) trustedBy(kubeconfig string) string {
	loaded, err := clientcmd.LoadFromFile(s.host.path(kubeconfig))
	if err != nil {
		return ""
	}
	for _, cluster := range loaded.Clusters {
		if filepath.IsAbs(cluster.CertificateAuthority) {
			return cluster.CertificateAuthority
		}
	}
	return ""
}

// serverName returns a name that the API server's certificate has. keyturn asks
// on loopback, which it usually lacks.
func serverName(chain []*x509.Certificate) string {
	const usual = "kubernetes"
	switch {
	case chain == nil || chain[0].VerifyHostname(usual) == nil:
		return usual
	case len(chain[0].DNSNames) > 0:
		return chain[0].DNSNames[0]
	case len(chain[0].IPAddresses) > 0:
		return chain[0].IPAddresses[0].String()
	}
	return usual
}
