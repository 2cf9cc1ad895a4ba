package kms

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmsservice "k8s.io/kms/pkg/service"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
)

// testValue is both the value that checks store and the path they store it at.
const testValue = "keyturn health check"

// sealTestValue returns testValue as another API server would have stored it:
// under a data key that the Set has not seen, and has to ask the plugin for.
func sealTestValue(ctx context.Context, key config.Key, client *kmsclient.Client) ([]byte, error) {
	if key.Provider == config.KMSv1 {
		sealer := envelope.NewEnvelopeTransformer(v1Sealer{ctx: ctx, client: client}, 0, aes.NewGCMTransformer)
		stored, err := sealer.TransformToStorage(ctx, []byte(testValue), value.DefaultContext(testValue))
		return append([]byte("k8s:enc:kms:v1:"+key.Name+":"), stored...), err
	}
	sealer, object, _, err := kmsv2.GenerateTransformer(ctx, "", v2Sealer{client: client}, true)
	if err != nil {
		return nil, err
	}
	if object.EncryptedData, err = sealer.TransformToStorage(ctx, []byte(testValue), value.DefaultContext(testValue)); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{}.MarshalAppend([]byte("k8s:enc:kms:v2:"+key.Name+":"), object)
}

func readTestValue(ctx context.Context, t value.Transformer, stored []byte) error {
	plain, _, err := t.TransformFromStorage(ctx, stored, value.DefaultContext(testValue))
	if err == nil && string(plain) != testValue {
		err = errors.New("a value was read back changed")
	}
	return err
}

func writeTestValue(ctx context.Context, t value.Transformer) error {
	stored, err := t.TransformToStorage(ctx, []byte(testValue), value.DefaultContext(testValue))
	if err != nil {
		return err
	}
	return readTestValue(ctx, t, stored)
}

// v1Sealer and v2Sealer give upstream's envelope code the one method that
// writing needs.
type v1Sealer struct {
	envelope.Service
	ctx    context.Context // the v1 interface passes none
	client *kmsclient.Client
}

func (s v1Sealer) Encrypt(plain []byte) ([]byte, error) {
	sealed, err := s.client.Encrypt(s.ctx, plain)
	return sealed.Ciphertext, err
}

type v2Sealer struct {
	kmsservice.Service
	client *kmsclient.Client
}

func (s v2Sealer) Encrypt(ctx context.Context, _ string, plain []byte) (*kmsservice.EncryptResponse, error) {
	sealed, err := s.client.Encrypt(ctx, plain)
	if err != nil {
		return nil, err
	}
	return &kmsservice.EncryptResponse{Ciphertext: sealed.Ciphertext, KeyID: sealed.KeyID, Annotations: sealed.Annotations}, nil
}
