package scan

import (
	"context"
	"crypto/aes"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/wire"
)

// Fields of kmstypes.EncryptedObject.
const (
	fieldData  protowire.Number = 1
	fieldKeyID protowire.Number = 2
)

// maxSeeds bounds the cache. A cluster gains a seed at each start or reload of
// an API server, and at each change of the KMS's key.
const maxSeeds = 4096

// seedCache reads KMS v2 envelopes with one KMS call for each wrapped seed.
type seedCache struct {
	plugin *kmsPlugin
	// sample stops decrypting a seed's objects once one of them has been read.
	sample bool

	mu    sync.Mutex
	seeds map[string]*seed // by the envelope without its data
}

type seed struct {
	once   sync.Once
	secret []byte
	// derive is false for the envelopes of 1.27, which wrap the data key itself.
	derive bool
	err    error
	proven atomic.Bool
}

func newSeedCache(p *kmsPlugin, sample bool) *seedCache {
	return &seedCache{plugin: p, sample: sample, seeds: map[string]*seed{}}
}

func (c *seedCache) open(ctx context.Context, path, body []byte) ([]byte, error) {
	var data []byte
	header := make([]byte, 0, 512)
	ok := wire.EachField(body, func(number protowire.Number, content, whole []byte) {
		if number == fieldData && content != nil {
			data = content
		} else {
			header = append(header, whole...)
		}
	})
	if !ok || len(data) == 0 {
		return nil, errDamaged
	}
	s := c.lookup(header)
	s.once.Do(func() { s.err = s.unwrap(ctx, c.plugin, body) })
	if s.err != nil || (c.sample && s.proven.Load()) {
		return nil, s.err
	}
	cipher, err := s.cipher()
	if err != nil {
		return nil, fmt.Errorf("the KMS returned no usable data key: %w", err)
	}
	plain, err := decrypt(ctx, cipher, path, data)
	if err == nil && c.sample {
		s.proven.Store(true)
	}
	return plain, err
}

func (c *seedCache) lookup(header []byte) *seed {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok := c.seeds[string(header)]
	if !ok {
		if len(c.seeds) == maxSeeds {
			clear(c.seeds)
		}
		s = &seed{}
		c.seeds[string(header)] = s
	}
	return s
}

func (s *seed) unwrap(ctx context.Context, p *kmsPlugin, body []byte) (err error) {
	envelope, ok := parseV2(body)
	if !ok {
		return errDamaged
	}
	s.derive = envelope.EncryptedDEKSourceType == kmstypes.EncryptedDEKSourceType_HKDF_SHA256_XNONCE_AES_GCM_SEED
	s.secret, err = p.unwrap(ctx, sealedSeed(envelope))
	return err
}

// cipher is made anew for each object, because upstream's keeps the derived key
// of every object that it has read: about 1 KiB each, for ten minutes.
func (s *seed) cipher() (value.Read, error) {
	if s.derive {
		return aestransformer.NewHKDFExtendedNonceGCMTransformer(s.secret)
	}
	block, err := aes.NewCipher(s.secret)
	if err != nil {
		return nil, err
	}
	return aestransformer.NewGCMTransformer(block)
}

// keyIDOf returns the KMS's key ID if body is a sound KMS v2 envelope.
func keyIDOf(key config.Key, body []byte) string {
	if key.Provider != config.KMSv2 {
		return ""
	}
	id := wire.Field(body, fieldKeyID)
	if len(id) > kmsv2.KeyIDMaxSize {
		return ""
	}
	return string(id)
}
