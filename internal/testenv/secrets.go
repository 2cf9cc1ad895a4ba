package testenv

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"
)

// Secrets describes a batch for LoadSecrets.
type Secrets struct {
	// EncryptionConfig is the path of the config whose write key they are
	// stored under. Empty stores them unencrypted.
	EncryptionConfig string
	// Namespace defaults to "default".
	Namespace string
	// Count Secrets are named SecretName(First) and onwards.
	First, Count int
	// Size is the length of each one's "value" field, which is all 'x'.
	Size int
}

// SecretName returns the name that LoadSecrets gives to Secret number i.
func SecretName(i int) string { return fmt.Sprintf("secret-%06d", i) }

// LoadSecrets writes Secrets straight into etcd, just as an API server would
// store them but many times faster.
func (e *Etcd) LoadSecrets(batch Secrets) {
	t := e.t
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var transformers encryptionconfig.StaticTransformers
	if batch.EncryptionConfig != "" {
		loaded, err := encryptionconfig.LoadEncryptionConfig(ctx, batch.EncryptionConfig, false, "testenv")
		must(t, err)
		transformers = loaded.Transformers
	}
	transformer := transformers.TransformerForResource(corev1.Resource("secrets"))
	encoder := protobuf.NewSerializer(nil, nil)
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(batch.Namespace, "default"), CreationTimestamp: metav1.Now()},
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{"value": bytes.Repeat([]byte("x"), batch.Size)},
	}
	// etcd takes 128 operations and 1.5 MiB in one request.
	perRequest := max(1, min(128, (1<<20)/(batch.Size+1024)))
	var puts []clientv3.Op
	for i := range batch.Count {
		secret.Name, secret.UID = SecretName(batch.First+i), uuid.NewUUID()
		path := "/registry/secrets/" + secret.Namespace + "/" + secret.Name
		var plain bytes.Buffer
		must(t, encoder.Encode(secret, &plain))
		stored, err := transformer.TransformToStorage(ctx, plain.Bytes(), value.DefaultContext(path))
		must(t, err)
		if puts = append(puts, clientv3.OpPut(path, string(stored))); len(puts) == perRequest || i == batch.Count-1 {
			e.commit(puts...)
			puts = nil
		}
	}
}

// commit writes in one transaction, or one at a time on kine, which has no such transactions.
func (e *Etcd) commit(ops ...clientv3.Op) {
	e.t.Helper()
	if !e.opts.Kine {
		ops = []clientv3.Op{clientv3.OpTxn(nil, ops, nil)}
	}
	for _, op := range ops {
		e.do(op)
	}
}

func (e *Etcd) do(op clientv3.Op) clientv3.OpResponse {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	resp, err := e.Client.Do(ctx, op)
	must(e.t, err)
	return resp
}

// Put stores raw bytes at an etcd key.
func (e *Etcd) Put(path string, value []byte) {
	e.t.Helper()
	e.do(clientv3.OpPut(path, string(value)))
}

// Get returns the raw bytes at an etcd key, or nil if there are none.
func (e *Etcd) Get(path string) []byte {
	e.t.Helper()
	if kvs := e.do(clientv3.OpGet(path)).Get().Kvs; len(kvs) > 0 {
		return kvs[0].Value
	}
	return nil
}

// DeletePrefix removes every key that starts with prefix.
func (e *Etcd) DeletePrefix(prefix string) {
	e.t.Helper()
	if !e.opts.Kine {
		e.do(clientv3.OpDelete(prefix, clientv3.WithPrefix()))
		return
	}
	for _, kv := range e.do(clientv3.OpGet(prefix, clientv3.WithPrefix())).Get().Kvs {
		key := string(kv.Key)
		unchanged := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", kv.ModRevision)}
		e.do(clientv3.OpTxn(unchanged, []clientv3.Op{clientv3.OpDelete(key)}, []clientv3.Op{clientv3.OpGet(key)}))
	}
}
