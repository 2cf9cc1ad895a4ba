package config

import (
	"crypto/aes"
	"fmt"

	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
)

// Decrypter returns upstream's cipher for an aescbc, aesgcm or secretbox key,
// so that a key can be used without its secret leaving this package. The cipher
// takes a stored value without its prefix. It must not be printed.
func (e Entry) Decrypter() (value.Read, error) {
	unusable := fmt.Errorf("key %q has no usable secret", e.Key)
	if e.secret == nil {
		return nil, unusable
	}
	raw := e.rawSecret()
	if e.Key.Provider == Secretbox {
		if len(raw) != keySize {
			return nil, unusable
		}
		return secretbox.NewSecretboxTransformer([keySize]byte(raw)), nil
	}
	block, err := aes.NewCipher(raw)
	switch {
	case err != nil:
		return nil, unusable
	case e.Key.Provider == AESGCM:
		return aestransformer.NewGCMTransformer(block)
	}
	return aestransformer.NewCBCTransformer(block), nil
}
