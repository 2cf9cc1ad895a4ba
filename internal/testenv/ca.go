package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// CA is a throwaway certificate authority.
type CA struct {
	// CertFile and KeyFile are the authority's own, in PEM.
	CertFile, KeyFile string
	// Expired makes the certificates that are issued from now on end a minute ago.
	Expired bool

	t    T
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA creates an authority.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{t: t}
	ca.key, ca.KeyFile = newKey(t)
	ca.cert = &x509.Certificate{
		Subject:               pkix.Name{CommonName: "keyturn test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	ca.CertFile = ca.sign(ca.cert, ca.key)
	return ca
}

// Issue writes a certificate that is good for a client of that name and those
// groups, and for a server on loopback.
func (ca *CA) Issue(name string, groups ...string) (certFile, keyFile string) {
	ca.t.Helper()
	key, keyFile := newKey(ca.t)
	return ca.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, key), keyFile
}

func (ca *CA) sign(cert *x509.Certificate, key *ecdsa.PrivateKey) string {
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	if ca.Expired {
		cert.NotAfter = time.Now().Add(-time.Minute)
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, ca.cert, key.Public(), ca.key)
	must(ca.t, err)
	return WriteFile(ca.t, "tls.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func newKey(t T) (*ecdsa.PrivateKey, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return key, WriteFile(t, "tls.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

// WriteFile writes a file in a new temporary directory and returns its path.
func WriteFile[D string | []byte](t T, name string, data D) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(data), 0o600))
	return path
}
