package install

import (
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestDistributions(t *testing.T) {
	const k3s, k0s = "/var/lib/rancher/k3s/server", "/var/lib/k0s/pki"
	for name, c := range map[string]struct {
		command string
		files   map[string]string
		// want is in the unit or the next steps.
		want   []string
		adopts bool
	}{
		"k3s": {command: "k3s server", want: []string{
			"--apiserver-url=https://127.0.0.1:6444 --etcd-servers=unix://" + k3s + "/kine.sock --kubeconfig", "--share-secret=" + k3s + "/tls/service.current.key",
			"kube-apiserver-arg:\n  - encryption-provider-config=" + publishedPath,
		}},
		"k3s with its own encryption": {command: "k3s \\\n server \\\n '--secrets-encryption' \\\n '--kine-tls'", adopts: true,
			files: map[string]string{k3s + "/cred/encryption-config.json": configWith(staticKey)},
			want:  []string{"--etcd-servers=unixs://" + k3s + "/kine.sock --etcd-cafile=" + k3s + "/tls/etcd/server-ca.crt", "Take out secrets-encryption"}},
		"k3s with settings in every place": {command: "k3s server --https-listen-port 7443", adopts: true,
			files: map[string]string{
				k3sConfig:                "https-listen-port: 1\r\nsecrets-encryption: true\r\nkube-apiserver-arg: [etcd-prefix=/mine]\r\n",
				k3sConfig + ".d/10.yaml": "kube-apiserver-arg+: --encryption-provider-config=/srv/enc.yaml",
				"/srv/enc.yaml":          configWith(staticKey), k3s + "/db/etcd/name": "cp1",
			},
			want: []string{"--apiserver-url=https://127.0.0.1:7444 --etcd-servers=https://127.0.0.1:2379 --etcd-prefix=/mine"}},
		"k0s on one machine": {command: "k0s controller --single=true", want: []string{
			"--apiserver-url=https://127.0.0.1:6443 --etcd-servers=unix:///run/k0s/kine/kine.sock:2379", "--share-secret=" + k0s + "/sa.key",
			"chown -R kube-apiserver /etc/kubernetes/keyturn/live && chmod o+x /etc/kubernetes /etc/kubernetes/keyturn", "extraArgs:\n    encryption-provider-config: " + publishedPath,
		}},
		"k0s on etcd": {command: "k0s controller -c /srv/k0s.yaml", adopts: true,
			files: map[string]string{"/srv/k0s.yaml": "spec: {api: {port: 7443, extraArgs: {encryption-provider-config: /srv/enc.yaml, profiling: true}}}", "/srv/enc.yaml": configWith(staticKey)},
			want:  []string{":7443 --etcd-servers=https://127.0.0.1:2379 --etcd-cafile=" + k0s + "/etcd/ca.crt --etcd-certfile=" + k0s + "/apiserver-etcd-client.crt"}},
	} {
		t.Run(name, func(t *testing.T) {
			m, ca := machine{t: t, root: t.TempDir()}, testenv.NewCA(t)
			for _, path := range []string{k3s + "/tls/client-ca", k0s + "/ca"} {
				m.write(path+".crt", readFile(t, ca.CertFile))
				m.write(path+".key", readFile(t, ca.KeyFile))
			}
			m.write("/etc/hostname", "cp1\n")
			m.write("/etc/systemd/system/server.service", "[Service]\nExecStart=/usr/local/bin/"+c.command+"\n")
			for path, content := range c.files {
				m.write(path, content)
			}
			plan := m.installService(Systemd{ServerUnit: "server"})
			fx.Contains(t, strings.ReplaceAll(m.read(UnitPath), " \\\n    ", " ")+strings.Join(plan.Next, "\n"), c.want...)
			fx.Equal(t, "whether the source is the server's config", m.read(ownSource) == configWith(staticKey), c.adopts)
		})
	}
}
