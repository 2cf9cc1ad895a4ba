// Package config reads, describes and writes EncryptionConfiguration files.
// It is the only package that can see a secret, and none of its errors or
// formatted values holds one.
package config

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"iter"
	"slices"
	"time"
)

// File is a config that kube-apiserver would load. It is never changed once
// built, and callers must not change what its methods return.
type File struct {
	data   *secret[[]byte]
	blocks []Block
	shape  Shape
	places [][]place // of each block's entries
	// loose is set if only a server that does not decode strictly loads the file.
	loose *looseness
}

// Block is one item of a file's "resources" list.
type Block struct {
	// Resources are patterns, spelt as in Shape.Rules.
	Resources []string
	// Entries are the block's providers, one per key, in order.
	Entries []Entry
}

// Entry is a key with what it takes to write it into a file.
type Entry struct {
	Key Key
	// KMS is set for the KMS providers.
	KMS    KMS
	secret *secret[string] // base64
}

// rawSecret returns a static key's bytes. Parse has checked that they decode.
func (e Entry) rawSecret() []byte {
	raw, _ := base64.StdEncoding.DecodeString(e.secret.reveal())
	return raw
}

// KMS says how to reach a plugin.
type KMS struct {
	Endpoint  string
	Timeout   time.Duration
	CacheSize int32 // v1 only
}

// secret is only ever held through a pointer, and holds its value in a
// closure, so that no fmt verb, logger or JSON encoder can reach the value.
type secret[T []byte | string] struct{ reveal func() T }

func hide[T []byte | string](v T) *secret[T] { return &secret[T]{reveal: func() T { return v }} }

// Hash returns the hash that kube-apiserver reports for a file of these bytes.
func Hash(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// fingerprint is part of the state and ledger formats: members compare them.
func fingerprint(material []byte) string {
	mac := hmac.New(sha256.New, material)
	mac.Write([]byte("keyturn key fingerprint v1"))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// ShapeOf returns the shape of a file with these blocks. As in kube-apiserver,
// a resource that is in several blocks gets all their keys, in order.
func ShapeOf(blocks []Block) Shape {
	rules := map[string][]Key{}
	for _, b := range blocks {
		for _, resource := range b.Resources {
			for _, e := range b.Entries {
				rules[resource] = append(rules[resource], e.Key)
			}
		}
	}
	return Shape{Rules: rules}
}

// BlockOf returns the index of the first block whose pattern governs resource, or -1.
func BlockOf(blocks []Block, resource string) int {
	pattern, _ := Match(ShapeOf(blocks).Rules, resource)
	return slices.IndexFunc(blocks, func(b Block) bool { return slices.Contains(b.Resources, pattern) })
}

// Bytes returns the file's exact content, secrets included.
func (f *File) Bytes() []byte { return f.data.reveal() }

// Hash returns the hash of the file's bytes.
func (f *File) Hash() string { return f.shape.Hash }

// String returns the file's hash.
func (f *File) String() string { return f.Hash() }

// Shape returns the file without its secrets.
func (f *File) Shape() Shape { return f.shape }

// Blocks returns the file's content, in order.
func (f *File) Blocks() []Block { return f.blocks }

// Entry returns the definition of key, for whichever resource it serves.
func (f *File) Entry(key Key) (Entry, bool) {
	for _, e := range f.entries() {
		if e.Key == key {
			return e, true
		}
	}
	return Entry{}, false
}

// KMSEntries returns the file's KMS providers, in order.
func (f *File) KMSEntries() []Entry {
	var entries []Entry
	for _, e := range f.entries() {
		if e.Key.Provider.IsKMS() {
			entries = append(entries, e)
		}
	}
	return entries
}

// entries yields all of the file's entries, in order.
func (f *File) entries() iter.Seq2[place, Entry] {
	return func(yield func(place, Entry) bool) {
		for i, b := range f.blocks {
			for j, e := range b.Entries {
				if !yield(f.places[i][j], e) {
					return
				}
			}
		}
	}
}
