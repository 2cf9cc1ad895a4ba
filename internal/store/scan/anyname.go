package scan

import (
	"context"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/keyturn-project/keyturn/internal/config"
)

// maxMisses is how many values under one name may fail with every secret before
// no more secrets are tried for that name.
const maxMisses = 50

// secretSearch tries every static secret on a value that no key of the right
// name reads, whatever name, provider and resource its config gives it.
type secretSearch struct {
	secrets []knownSecret

	mu sync.Mutex
	// matches and misses are by the name that values seem to have.
	matches map[config.Key][]*reader
	misses  map[config.Key]int
}

type knownSecret struct {
	config.Entry
	origin *config.File
}

func newSecretSearch(files []*config.File) *secretSearch {
	s := &secretSearch{matches: map[config.Key][]*reader{}, misses: map[config.Key]int{}}
	seen := map[string]bool{}
	for _, file := range files {
		for _, block := range file.Blocks() {
			for _, entry := range block.Entries {
				if entry.Key.Provider.IsStatic() && !seen[entry.Key.Fingerprint] {
					seen[entry.Key.Fingerprint] = true
					s.secrets = append(s.secrets, knownSecret{entry, file})
				}
			}
		}
	}
	return s
}

// open returns a reader for a value that seems to be under named, and what it reads, or nil.
func (s *secretSearch) open(ctx context.Context, named config.Key, kv *mvccpb.KeyValue) (*reader, []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	reads := func(r *reader) ([]byte, bool) {
		body, fits := r.cut(kv.Value)
		if !fits {
			return nil, false
		}
		plain, err := r.open(ctx, kv.Key, body)
		return plain, err == nil
	}
	for _, r := range s.matches[named] {
		if plain, ok := reads(r); ok {
			return r, plain
		}
	}
	if s.misses[named] >= maxMisses {
		return nil, nil
	}
	// A name may hold colons, so it could end at any of them.
	rest := kv.Value[len(markers[named.Provider]):]
	for _, end := range slices.Backward(leadingColons(rest)) {
		for _, secret := range s.secrets {
			entry := secret.Entry
			entry.Key.Provider, entry.Key.Name = named.Provider, string(rest[:end])
			cipher, err := entry.Decrypter()
			if err != nil || ctx.Err() != nil {
				continue // secretbox takes only one length
			}
			r := &reader{key: entry.Key, prefix: storedPrefix(entry.Key), origin: secret.origin, knownAs: secret.Key.Named(), open: opener(cipher)}
			if plain, ok := reads(r); ok {
				s.matches[named] = append(s.matches[named], r)
				return r, plain
			}
		}
	}
	s.misses[named]++
	return nil, nil
}
