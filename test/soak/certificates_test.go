//go:build soak

package soak

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const certificateRenewed = "shown: a certificate renewed by its daemon"

// credentials are a daemon's, as the installer lays them out.
type credentials struct {
	ca                              tls.Certificate
	caFile, certificate, kubeconfig string
	// external keeps the CA from the daemon, from its next start.
	external bool
	// expiring is whether the daemon has yet to renew the certificate.
	expiring bool
}

func (m *member) makeCredentials() {
	t, dir := m.c.t, m.c.t.TempDir()
	m.caFile, m.certificate = filepath.Join(dir, "ca.crt"), filepath.Join(dir, "keyturn.pem")
	fx.Must(t, os.Link(m.API.CA.CertFile, m.caFile))
	fx.Must(t, os.Link(m.API.CA.KeyFile, clientcert.KeyOf(m.caFile)))
	var err error
	m.ca, err = clientcert.LoadCA(m.caFile)
	fx.Must(t, err)
	m.issue(time.Now().Add(clientcert.Validity))
	m.kubeconfig = m.API.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: m.certificate, ClientKey: m.certificate})
}

func (m *member) issue(end time.Time) {
	data, err := clientcert.Issue(m.ca, end.Add(-clientcert.Validity))
	fx.Must(m.c.t, err)
	fx.Must(m.c.t, statedir.WriteFile(m.certificate, data))
}

// ageCertificate restarts a daemon on a certificate that has expired, or soon will.
func (c *campaign) ageCertificate() {
	m, left := pick(c, c.upgraded()...), pick(c, -time.Minute, c.upTo(5*time.Second), 20*24*time.Hour)
	c.note("fault: an expiring certificate", m.Name, left)
	m.killDaemon(0)
	m.issue(time.Now().Add(left))
	m.expiring = true
}

// checkRenewal counts a renewal. Until that has come, the member is behind.
func (m *member) checkRenewal() {
	if m.expiring && clientcert.Lasts(m.certificate, m.ca.Leaf, time.Now()) {
		m.expiring = false
		m.c.note(certificateRenewed, m.Name)
	}
}

// expireCertificate lets one run out under a daemon that cannot renew it. The
// others must make no key, and promote none, until the daemon is given the CA.
func expireCertificate(c *campaign) {
	m := pick(c, c.upgraded()...)
	peer := pick(c, without(c.upgraded(), m)...)
	c.note("fault: a certificate that its daemon cannot renew", m.Name)
	giveCA := func(give bool) {
		m.killDaemon(0)
		m.external = !give
		m.setFlags(c.etcd)
	}
	giveCA(false)
	defer giveCA(true)
	end := time.Now().Add(15 * time.Second)
	m.issue(end)
	m.expiring = true

	reported := func() bool {
		maintained := m.condition(status.Maintained)
		return maintained.Status == status.False && strings.Contains(maintained.Message, "client certificate expire")
	}
	if !c.await("the certificate to be reported", reported) {
		return
	}
	noticed := time.Now().Add(5 * time.Second) // by the other members
	if !c.await("it to expire", func() bool { return time.Now().After(noticed) && time.Since(end) > time.Second }) {
		return
	}
	if peer.status.Rotation == nil { // or the command would be about that one
		said := peer.Expect(1, "rotate", "--output", filepath.Join(c.t.TempDir(), "next.yaml"))
		fx.Contains(c.t, said, "on "+m.Name, "client certificate expire")
		c.note(noRotationForCertificate, peer.Name)
	}

	c.edit(c.staticSource())
	othersReady := func(other *member) bool {
		return other.hasGoodSource() && other.publishesSourceKey() && (other == m || other.confirmed())
	}
	// The member itself may promote it, as the others have confirmed it.
	promoted := func() bool { return slices.ContainsFunc(without(c.members, m), (*member).writesSourceKey) }
	if !c.await("the key to be staged", func() bool { return promoted() || c.all(othersReady) }) {
		return
	}
	c.storm(3, c.killDaemon, c.killServer)
	fx.Equal(c.t, "whether a key was promoted that an API server has not confirmed", promoted(), false)
	c.note(heldForCertificate, c.describe())
}
