package testenv_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

func TestAPIServerReadsLoadedSecretsAcrossARestore(t *testing.T) {
	config := testenv.WriteFile(t, "config.yaml", `{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1",
		"resources": [{"resources": ["secrets"], "providers": [{"aesgcm": {"keys": [{"name": "k", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}}]}]}`)
	store := testenv.StartEtcd(t, testenv.EtcdOptions{TLS: true})
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: config, Count: 130, Size: 3})
	backup := filepath.Join(t.TempDir(), "backup.db")
	store.Snapshot(backup)
	store.DeletePrefix("/registry/")
	store.Restore(backup)

	server := testenv.StartAPIServer(t, testenv.APIServerOptions{Etcd: store, EncryptionConfig: config, Hostname: "node-a", Version: "1.29"})
	if got, err := server.GetSecret("default", testenv.SecretName(129)); got != "xxx" || err != nil {
		t.Errorf("loaded Secret = %q, %v", got, err)
	}
	for _, want := range []string{"created", "replaced"} {
		if err := server.PutSecret("default", "a", want); err != nil {
			t.Fatal(err)
		}
		if got, err := server.GetSecret("default", "a"); got != want || err != nil {
			t.Errorf("Secret = %q, %v; want %q", got, err, want)
		}
	}
	leases := server.MustDo(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "")
	if !strings.Contains(string(leases), `"kubernetes.io/hostname":"node-a"`) {
		t.Errorf("no Lease has the server's host name: %s", leases)
	}
}
