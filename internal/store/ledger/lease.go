package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"path"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/store/compression"
)

// renewalLimit is the time from one of kube-apiserver's renewals to the next,
// and then its default request timeout, after which its last write has landed.
const renewalLimit = 70 * time.Second

// LeaseResource is the name that a config has for Leases.
const LeaseResource = "leases.coordination.k8s.io"

// Lease is an API server's identity Lease. Only Name and Revision are known of
// one that could not be decrypted, and it then counts as alive.
type Lease struct {
	Name, Host       string
	Revision         int64
	Renewed, Expires time.Time
}

func (l Lease) label() string { return cmp.Or(l.Host, l.Name) }

func (l Lease) expired(now time.Time) bool { return !l.Expires.IsZero() && now.After(l.Expires) }

func (l Lease) renewing(now time.Time) bool {
	return l.Renewed.IsZero() || now.Sub(l.Renewed) < renewalLimit
}

// IDHash returns the apiserver_id_hash label of the Lease's server.
func (l Lease) IDHash() string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(l.Name))) }

// LeaseName returns the name that kube-apiserver gives its Lease on a host.
func LeaseName(hostname string) string {
	var id []byte
	for _, part := range []string{hostname, "kube-apiserver"} {
		id = append(binary.BigEndian.AppendUint16(id, uint16(len(part))), part...)
	}
	sum := sha256.Sum256(id)
	return "apiserver-" + strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(sum[:16]))
}

var leaseDecoder = func() runtime.Decoder {
	scheme := runtime.NewScheme()
	utilruntime.Must(coordinationv1.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme).UniversalDeserializer()
}()

// Leases returns the API servers' Leases, and whether their prefix in etcd is
// empty altogether. It reads etcd, so it works while the local server is down.
// keys, which may be nil, decrypt the Leases of a cluster that encrypts them.
func (s *Store) Leases(ctx context.Context, keys value.ResourceTransformers) (leases []Lease, empty bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout) // for a KMS too
	defer cancel()
	resp, err := s.get(ctx, s.etcd.For(LeaseResource), s.etcd.Prefix()+"leases/kube-system/apiserver-", clientv3.WithPrefix())
	if err != nil {
		return nil, false, err
	}
	for _, kv := range resp.Kvs {
		data := kv.Value
		if keys != nil && strings.HasPrefix(string(data), "k8s:enc:") {
			data = decrypt(ctx, keys.TransformerForResource(coordinationv1.Resource("leases")), kv.Key, data)
		}
		data, _ = compression.Expand(data) // nothing, if it fails
		lease := Lease{Name: path.Base(string(kv.Key)), Revision: kv.ModRevision}
		var object coordinationv1.Lease
		if _, _, err := leaseDecoder.Decode(data, nil, &object); err == nil && object.Name == lease.Name {
			if object.Labels["apiserver.kubernetes.io/identity"] != "kube-apiserver" {
				continue
			}
			lease.Host = object.Labels["kubernetes.io/hostname"]
			if spec := object.Spec; spec.RenewTime != nil && spec.LeaseDurationSeconds != nil {
				lease.Renewed = spec.RenewTime.Time
				lease.Expires = lease.Renewed.Add(time.Duration(*spec.LeaseDurationSeconds) * time.Second)
			}
		}
		leases = append(leases, lease)
	}
	if len(leases) > 0 {
		return leases, false, nil
	}
	found, err := s.hasAny(ctx, s.etcd.Main(), s.etcd.Prefix(), clientv3.WithPrefix())
	return nil, !found && err == nil, err
}

// decrypt returns nil for a value that the transformer fails or panics on.
func decrypt(ctx context.Context, t value.Transformer, key, data []byte) (plain []byte) {
	defer func() { _ = recover() }()
	plain, _, _ = t.TransformFromStorage(ctx, data, value.DefaultContext(key))
	return plain
}
