// Package clientcert issues keyturn's client certificate from the cluster's CA,
// since neither a static Pod nor a service has a service account. The installer
// makes the first one, and the daemon the later ones.
package clientcert

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// User is who keyturn is to the API server.
const User = "keyturn"

const (
	// Validity is that of kubeadm's own certificates.
	Validity = 365 * 24 * time.Hour
	// backdate allows for a clock that is set back a little.
	backdate = 5 * time.Minute
)

// KeyOf returns where a CA's key lies: beside its certificate, named as cfssl or as kubeadm names it.
func KeyOf(caFile string) string {
	stem := strings.TrimSuffix(caFile, filepath.Ext(caFile))
	if _, err := os.Lstat(stem + "-key.pem"); err == nil {
		return stem + "-key.pem"
	}
	return stem + ".key"
}

// LoadCA returns the CA that the API server's --client-ca-file names, with its key.
func LoadCA(caFile string) (tls.Certificate, error) {
	return tls.LoadX509KeyPair(caFile, KeyOf(caFile))
}

// Lasts reports whether the certificate at path is ca's, is valid now, and has half its life left.
func Lasts(path string, ca *x509.Certificate, now time.Time) bool {
	pair, err := tls.LoadX509KeyPair(path, path)
	return err == nil && pair.Leaf.CheckSignatureFrom(ca) == nil && !now.Before(pair.Leaf.NotBefore) && pair.Leaf.NotAfter.After(now.Add(Validity/2))
}

// Issue returns a certificate and its key as one file, which can be replaced
// atomically. It names no group, so it has only the rights bound to User.
func Issue(ca tls.Certificate, now time.Time) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:               pkix.Name{CommonName: User},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(Validity),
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
