package daemon

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/kube/clientcert"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// renewalRetry is for a renewal that has failed. One is first tried six months early.
const renewalRetry = 10 * time.Minute

// syncCredentials renews the daemon's client certificate in the second half of its
// life. That takes only files, so it works for one that has expired too. etcd's
// certificate is kubeadm's to renew, and each new connection reads it afresh.
func (d *daemon) syncCredentials(ctx context.Context) time.Duration {
	path := d.Cluster.API.CertificateFile()
	renewed, err := renewCertificate(path, d.ClientCA, d.clock.Now())
	switch {
	case err != nil:
		klog.FromContext(ctx).Error(err, "Cannot renew keyturn's client certificate", "path", path)
		return renewalRetry
	case renewed:
		klog.FromContext(ctx).Info("Renewed keyturn's client certificate", "path", path)
		d.loops.upkeep.Wake()
	}
	return recheckInterval
}

func renewCertificate(path, caFile string, now time.Time) (renewed bool, err error) {
	ca, err := clientcert.LoadCA(caFile)
	if err != nil || clientcert.Lasts(path, ca.Leaf, now) {
		return false, err
	}
	data, err := clientcert.Issue(ca, now)
	if err != nil {
		return false, err
	}
	return true, statedir.WriteFile(path, data)
}
