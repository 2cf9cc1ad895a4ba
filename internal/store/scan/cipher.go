package scan

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/store/compression"
)

var (
	// errGarbage matters for aescbc, which has no checksum: a wrong key gets
	// past its padding check once in 256 times.
	errGarbage = errors.New("it does not decode as a Kubernetes object")
	errDamaged = errors.New("the stored value is cut short or malformed")
)

func openPlaintext(_ context.Context, _, body []byte) ([]byte, error) { return objectIn(body) }

// isInconclusive reports whether err leaves it open if an API server reads the value.
func isInconclusive(err error) bool {
	_, kmsIsOut := errors.AsType[*outageError](err)
	return kmsIsOut || errors.Is(err, compression.ErrUnknownAlgorithm)
}

func opener(cipher value.Read) openFunc {
	return func(ctx context.Context, path, body []byte) ([]byte, error) {
		return decrypt(ctx, cipher, path, body)
	}
}

// decrypt runs one of upstream's ciphers, and checks that the plaintext is an object.
func decrypt(ctx context.Context, cipher value.Read, path, body []byte) (plain []byte, err error) {
	defer func() {
		if recover() != nil { // aescbc does on a value that ends after its IV
			plain, err = nil, errDamaged
		}
	}()
	plain, _, err = cipher.TransformFromStorage(ctx, body, value.DefaultContext(path))
	if err != nil {
		return nil, fmt.Errorf("wrong secret or damaged value: %w", err)
	}
	plain, err = objectIn(plain)
	if errors.Is(err, errGarbage) {
		return nil, fmt.Errorf("wrong secret or damaged value: %w", err)
	}
	return plain, err
}
