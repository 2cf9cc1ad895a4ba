package scan

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/storage/value"
)

var (
	// errGarbage matters for aescbc, which has no checksum: a wrong key gets
	// past its padding check once in 256 times.
	errGarbage = errors.New("it does not decode as a Kubernetes object")
	errDamaged = errors.New("the stored value is cut short or malformed")
)

func openPlaintext(_ context.Context, _, body []byte) error {
	if !decodes(body) {
		return errGarbage
	}
	return nil
}

func opener(cipher value.Read) openFunc {
	return func(ctx context.Context, path, body []byte) error { return decrypt(ctx, cipher, path, body) }
}

// decrypt runs one of upstream's ciphers, and keeps nothing of the plaintext.
func decrypt(ctx context.Context, cipher value.Read, path, body []byte) (err error) {
	defer func() {
		if recover() != nil { // aescbc does on a value that ends after its IV
			err = errDamaged
		}
	}()
	plain, _, err := cipher.TransformFromStorage(ctx, body, value.DefaultContext(path))
	if err != nil {
		return fmt.Errorf("wrong secret or damaged value: %w", err)
	}
	if !decodes(plain) {
		return fmt.Errorf("wrong secret or damaged value: %w", errGarbage)
	}
	return nil
}
