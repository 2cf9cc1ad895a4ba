package kine

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The installer runs on a copy of k3s's layout, and the unit's command on real servers placed in it.
func TestTakingOverFromK3s(t *testing.T) {
	t.Parallel()
	const server, published = "/var/lib/rancher/k3s/server", "/etc/kubernetes/keyturn/live/encryption.yaml"
	root := testenv.SocketDir(t)
	read := func(path string) string {
		data, err := os.ReadFile(path)
		fx.Must(t, err)
		return string(data)
	}
	write := func(path, content string) {
		fx.Must(t, os.MkdirAll(filepath.Dir(root+path), 0o700))
		fx.Must(t, os.WriteFile(root+path, []byte(content), 0o600))
	}
	own := fmt.Sprintf(`{"kind":"EncryptionConfiguration","apiVersion":"apiserver.config.k8s.io/v1","resources":[{"resources":["secrets"],`+
		`"providers":[{"aescbc":{"keys":[{"name":"aescbckey","secret":%q}]}},{"identity":{}}]}]}`, fx.Secret("k3s"))
	write(server+"/cred/encryption-config.json", own)
	store, clientCA := testenv.StartEtcd(t, testenv.EtcdOptions{Kine: true, Socket: true}), testenv.NewCA(t)
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{
		Etcd: store, RBAC: true, ClientCA: clientCA.CertFile, EncryptionConfig: root + server + "/cred/encryption-config.json",
	})
	fx.Must(t, api.PutSecret("default", "early", value))
	serving, _ := api.CA.Issue("kube-apiserver")
	for name, from := range map[string]string{
		"client-ca.crt": clientCA.CertFile, "client-ca.key": clientCA.KeyFile, "server-ca.crt": api.CA.CertFile,
		"serving-kube-apiserver.crt": serving, "service.current.key": api.CA.KeyFile,
	} {
		write(server+"/tls/"+name, read(from))
	}
	fx.Must(t, os.Symlink(strings.TrimPrefix(store.Endpoints[0], "unix://"), root+server+"/kine.sock"))
	port := netip.MustParseAddrPort(strings.TrimPrefix(api.URL, "https://")).Port()
	write("/etc/rancher/k3s/config.yaml", fmt.Sprintf("secrets-encryption: true\nhttps-listen-port: %d\n", port-1))
	write("/etc/systemd/system/k3s.service", "[Service]\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\n")
	host, _ := os.Hostname()
	write("/etc/hostname", host)

	said := expect(t, 0, "install", "systemd", "--root", root, "--apiserver-unit", "k3s", "--kubeconfig", api.Kubeconfig, "--recovery-key=none", "--apply")
	fx.Contains(t, said, "encryption-provider-config="+published, "Take out secrets-encryption")
	fx.Equal(t, "the published file", read(root+published), own)

	// A boot: the API server needs no keyturn, and keyturn outlasts the wait for kine.
	api.Kill()
	api.SetFlag("--encryption-provider-config", root+published)
	api.Start()
	got, err := api.GetSecret("default", "early")
	fx.Must(t, err)
	fx.Equal(t, "the Secret", got, value)
	api.Kill()
	store.Kill()
	inRoot := strings.NewReplacer("/etc/kubernetes", root+"/etc/kubernetes", "/var/lib", root+"/var/lib").Replace
	const kubeconfig = "/etc/kubernetes/keyturn/credentials/keyturn.conf"
	write(kubeconfig, inRoot(read(root+kubeconfig)))
	flags := regexp.MustCompile(`--\S+=\S+`).FindAllString(inRoot(read(root+"/etc/systemd/system/keyturn.service")), -1)
	daemon := testenv.Start(t, testenv.Keyturn(t), append([]string{"run", "--drain=2s", "--listen", testenv.Addr(t)}, flags...)...)
	state := "--state-dir=" + root + "/var/lib/keyturn"
	testenv.Eventually(t, func() error {
		if _, stderr, exit := testenv.Run(t, "status", state); exit != 0 {
			return fmt.Errorf("%s%s", stderr, daemon.Output())
		}
		return nil
	})
	api.Launch()
	store.Start()
	fx.Must(t, api.WaitReady())
	expect(t, 0, "wait", "--for=live", state)
	expect(t, 0, "preflight", state)
	expect(t, 0, "scrub", "--apply", state)
}
