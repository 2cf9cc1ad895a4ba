package scan

import (
	"context"
	"crypto/aes"
	"errors"
	"fmt"
	"sync/atomic"

	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
)

// outageError means that a KMS failed in a way that says nothing about the
// value it was asked to decrypt.
type outageError struct {
	key config.Key
	err error
}

func (e *outageError) Error() string {
	return fmt.Sprintf("KMS provider %q is not working: %v", e.key, e.err)
}

func (e *outageError) Unwrap() error { return e.err }

// kmsPlugin unwraps the data keys of stored values.
type kmsPlugin struct {
	key    config.Key
	client *kmsclient.Client
	// outage is kept, so that a hung plugin costs its timeout only once.
	outage atomic.Pointer[outageError]
}

func dialPlugin(entry config.Entry) (*kmsPlugin, error) {
	client, err := kmsclient.Dial(entry)
	return &kmsPlugin{key: entry.Key.Named(), client: client}, err
}

// unwrap returns a *kmsclient.RefusedError if the value is to blame.
func (p *kmsPlugin) unwrap(ctx context.Context, sealed kmsclient.Sealed) ([]byte, error) {
	if outage := p.outage.Load(); outage != nil {
		return nil, outage
	}
	key, err := p.client.Open(ctx, sealed)
	if err == nil || kmsclient.IsRefused(err) {
		return key, err
	}
	outage := &outageError{p.key, err}
	if ctx.Err() == nil {
		p.outage.Store(outage)
	}
	return nil, outage
}

func (p *kmsPlugin) openV1(ctx context.Context, path, body []byte) ([]byte, error) {
	wrapped, data, ok := splitV1(body)
	if !ok {
		return nil, errDamaged
	}
	key, err := p.unwrap(ctx, kmsclient.Sealed{Ciphertext: wrapped})
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, fmt.Errorf("the KMS returned no usable data key: %w", err)
	}
	gcm, err := aestransformer.NewGCMTransformer(block)
	if err != nil {
		return nil, err
	}
	if plain, err := decrypt(ctx, gcm, path, data); err == nil || errors.Is(err, errGarbage) || isInconclusive(err) {
		return plain, err
	}
	// API servers before 1.25 wrote CBC.
	return decrypt(ctx, aestransformer.NewCBCTransformer(block), path, data)
}
