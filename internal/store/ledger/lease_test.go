package ledger

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
)

func TestLeasesOfARealServer(t *testing.T) {
	newKeys := func() (*config.File, *kms.Set) {
		f, err := config.Generate(config.AESCBC, []string{"leases.coordination.k8s.io"})
		if err != nil {
			t.Fatal(err)
		}
		set, err := kms.Load(t.Context(), (*kms.Config)(f))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(set.Close)
		return f, set
	}
	file, keys := newKeys()
	_, wrongKeys := newKeys()
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: testenv.WriteFile(t, "config.yaml", file.Bytes())})
	s := mustStore(t, server.Etcd, "")
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}

	var lease Lease
	testenv.Eventually(t, func() error {
		leases, empty, err := s.Leases(t.Context(), keys)
		if err != nil || empty || len(leases) != 1 {
			return fmt.Errorf("got %v, %t, %w", leases, empty, err)
		}
		lease = leases[0]
		return nil
	})
	if lease.Name != LeaseName(host) || lease.Host != host || lease.Revision == 0 ||
		lease.Expires.Sub(lease.Renewed) != time.Hour || time.Since(lease.Renewed).Abs() > testenv.Patience {
		t.Errorf("got %+v, want the fresh Lease %s of %s", lease, LeaseName(host), host)
	}
	if !bytes.Contains(server.MustDo("GET", "/metrics", ""), fmt.Appendf(nil, "apiserver_id_hash=%q", lease.IDHash())) {
		t.Errorf("the server's metrics lack %s", lease.IDHash())
	}

	// Only its label tells this one from a server's.
	server.MustDo("POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", `{"metadata": {"name": "apiserver-operator"}}`)
	server.Kill()
	if leases, _, err := s.Leases(t.Context(), keys); err != nil || len(leases) != 1 {
		t.Errorf("with the server down, got %v, %v; want its Lease alone", leases, err)
	}

	// Kubernetes 1.38 may compress it, with or without encryption.
	path := "/registry/leases/kube-system/" + lease.Name
	cipher := keys.TransformerForResource(coordinationv1.Resource("leases"))
	frame := fx.Compressed(decrypt(t.Context(), cipher, []byte(path), server.Etcd.Get(path)))
	sealed, err := cipher.TransformToStorage(t.Context(), frame, value.DefaultContext(path))
	fx.Must(t, err)
	for _, stored := range [][]byte{frame, sealed} {
		server.Etcd.Put(path, stored)
		if leases, _, err := s.Leases(t.Context(), keys); err != nil || leases[0].Host != host {
			t.Errorf("got %v, %v; want the compressed Lease of %s", leases, err, host)
		}
	}

	// A value that is cut short after its IV makes the transformer panic.
	key := "k8s:enc:aescbc:v1:" + file.Blocks()[0].Entries[0].Key.Name + ":"
	server.Etcd.Put("/registry/leases/kube-system/apiserver-operator", []byte(key+"0123456789abcdef"))
	withNone, _, errNone := s.Leases(t.Context(), nil)
	withWrong, _, errWrong := s.Leases(t.Context(), wrongKeys)
	if errNone != nil || errWrong != nil || len(withNone) != 2 || len(withWrong) != 2 {
		t.Fatalf("got %v, %v and %v, %v; want both Leases each time", withNone, errNone, withWrong, errWrong)
	}
	for _, unread := range append(withNone, withWrong...) {
		if later := time.Now().Add(24 * time.Hour); unread.expired(later) || !unread.renewing(later) {
			t.Errorf("%+v could not be read, and must count as alive", unread)
		}
	}
}
