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
// others have to say so, and to promote no key until the daemon is given the CA.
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

	reports := func(member *member, t status.ConditionType) bool {
		condition := member.condition(t)
		return condition.Status == status.False && strings.Contains(condition.Message, "client certificate expire")
	}
	if !c.await("the certificate to be reported", func() bool {
		return reports(m, status.Maintained) && reports(peer, status.PeersHealthy) && time.Since(end) > time.Second
	}) {
		return
	}
	fx.Contains(c.t, peer.Expect(1, "rotate", "--output", filepath.Join(c.t.TempDir(), "next.yaml")), "on "+m.Name, "client certificate expire")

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
