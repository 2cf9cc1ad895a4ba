// Package kms turns the bytes of an EncryptionConfiguration into the
// transformers of k8s.io/apiserver, and says whether their KMS plugins work.
//
// No error or formatted value from this package holds key material.
package kms

import "github.com/keyturn-project/keyturn/internal/config"

// Config is a parsed EncryptionConfiguration. It comes from Parse, and is
// never changed afterwards.
type Config config.File

// ConfigError says why a config cannot be used, however often it is tried.
// Its fields are Line (1-based, or 0), Field (a path such as
// "resources[0].providers[1]", or empty), Cause and Hint.
type ConfigError = config.Error

// Parse accepts what kube-apiserver accepts, except for files that would
// silently lose data or leave it unencrypted: a key name used twice, a second
// YAML document, a resource name that can match nothing, or a file that ends
// inside a key. Its errors are of type *ConfigError.
func Parse(data []byte) (*Config, error) {
	file, err := config.Parse(data)
	if err != nil {
		return nil, err
	}
	if err := file.Hazards(); err != nil {
		return nil, err
	}
	return (*Config)(file), nil
}

// Hash returns "sha256:" and the digest of the file, as kube-apiserver reports it.
func (c *Config) Hash() string { return c.file().Hash() }

// Bytes returns the file's exact content, secrets included. The caller must
// not change it.
func (c *Config) Bytes() []byte { return c.file().Bytes() }

// String returns the hash.
func (c *Config) String() string { return c.Hash() }

func (c *Config) file() *config.File { return (*config.File)(c) }
