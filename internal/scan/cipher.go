package scan

import (
	"context"
	"crypto/aes"
	"encoding/base64"
	"errors"
	"fmt"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/config"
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

// staticCipher returns upstream's cipher for an aescbc, aesgcm or secretbox key.
func staticCipher(entry config.Entry) (value.Read, error) {
	secret, ok := secretOf(entry)
	if ok && entry.Key.Provider == config.Secretbox && len(secret) == 32 {
		return secretbox.NewSecretboxTransformer([32]byte(secret)), nil
	}
	block, err := aes.NewCipher(secret)
	switch {
	case !ok || err != nil || entry.Key.Provider == config.Secretbox:
		return nil, fmt.Errorf("key %q has no usable secret", entry.Key)
	case entry.Key.Provider == config.AESGCM:
		return aestransformer.NewGCMTransformer(block)
	}
	return aestransformer.NewCBCTransformer(block), nil
}

// secretOf reads an entry's secret the only way that config gives one out: as
// a file. It returns no error, because a decoder's could quote that file.
func secretOf(entry config.Entry) ([]byte, bool) {
	file, err := config.Render([]config.Block{{Resources: []string{"secrets"}, Entries: []config.Entry{entry}}})
	var doc apiserverv1.EncryptionConfiguration
	if err != nil || yaml.Unmarshal(file.Bytes(), &doc) != nil {
		return nil, false
	}
	var keys []apiserverv1.Key
	switch p := doc.Resources[0].Providers[0]; {
	case p.AESCBC != nil:
		keys = p.AESCBC.Keys
	case p.AESGCM != nil:
		keys = p.AESGCM.Keys
	case p.Secretbox != nil:
		keys = p.Secretbox.Keys
	default:
		return nil, false
	}
	secret, err := base64.StdEncoding.DecodeString(keys[0].Secret)
	return secret, err == nil
}
