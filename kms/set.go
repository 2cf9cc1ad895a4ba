package kms

import (
	"context"
	"fmt"
	"runtime"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"
)

// Set is the transformers of one Config, with their connections to KMS
// plugins. It is safe for concurrent use.
type Set struct {
	config       *Config
	transformers encryptionconfig.StaticTransformers
	providers    []*provider
	end          context.CancelFunc
}

var _ value.ResourceTransformers = (*Set)(nil)

// TransformerForResource resolves a resource as kube-apiserver does: by its
// name, its group's wildcard, "*.*", and failing those to no encryption. The
// result may be kept for as long as the Set is open.
func (s *Set) TransformerForResource(resource schema.GroupResource) value.Transformer {
	return guarded{s.transformers.TransformerForResource(resource)}
}

// Config returns what the Set was loaded from.
func (s *Set) Config() *Config { return s.config }

// String returns the config's hash, so that printing a Set shows no key.
func (s *Set) String() string { return s.config.Hash() }

// Close ends the Set's connections and goroutines. It may be called twice.
func (s *Set) Close() {
	s.end()
	for _, p := range s.providers {
		p.client.Close()
	}
}

// guarded returns an error where upstream indexes out of range: on an aescbc
// or KMS v1 value that ends right after its IV.
type guarded struct{ value.Transformer }

func (g guarded) TransformFromStorage(ctx context.Context, data []byte, dataCtx value.Context) (out []byte, stale bool, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case runtime.Error:
			out, stale = nil, false
			err = fmt.Errorf("the stored value is cut short or malformed: %w", cause)
		default:
			panic(cause)
		}
	}()
	return g.Transformer.TransformFromStorage(ctx, data, dataCtx)
}
