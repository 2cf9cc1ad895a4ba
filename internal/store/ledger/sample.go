package ledger

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
)

// Sample is random bytes, which protect nothing, encrypted by a member's KMS.
// Another provider shows that it can read this one by decrypting them.
type Sample struct {
	Key    config.Key       `json:"key"`
	Sealed kmsclient.Sealed `json:"sealed"`
	// Digest is that of the random bytes.
	Digest string `json:"digest"`
}

// Trial is what came of a member's KMS provider decrypting a sample.
type Trial struct {
	Key    config.Key `json:"key"`
	Digest string     `json:"digest"`
	Passed bool       `json:"passed"`
}

// Trials returns the results for every sample that is in the ledger now. A
// plugin that fails on another's sample withholds its own, and then the failure
// stands for both directions.
func (l *Ledger) Trials() map[plan.Trial]bool {
	results := map[plan.Trial]bool{}
	for reader, r := range l.Members {
		for _, trial := range r.Trials {
			for writer, w := range l.Members {
				for _, sample := range w.Samples {
					if sample.Digest != trial.Digest {
						continue
					}
					results[plan.Trial{Reader: reader, Writer: writer, ReaderKey: trial.Key, WriterKey: sample.Key}] = trial.Passed
					if !trial.Passed && !slices.ContainsFunc(r.Samples, func(own Sample) bool { return own.Key == trial.Key }) {
						results[plan.Trial{Reader: writer, Writer: reader, ReaderKey: sample.Key, WriterKey: trial.Key}] = false
					}
				}
			}
		}
	}
	return results
}

// Plugins makes and opens samples with real KMS plugins.
type Plugins struct{}

// Seal makes a sample.
func (Plugins) Seal(ctx context.Context, entry config.Entry) (Sample, error) {
	client, err := kmsclient.Dial(entry)
	if err != nil {
		return Sample{}, err
	}
	defer client.Close()
	plain := []byte(rand.Text())
	sealed, err := client.Encrypt(ctx, plain)
	if len(sealed.Annotations) == 0 {
		sealed.Annotations = nil // as it reads back from the ledger, or the record would never look current
	}
	return Sample{entry.Key, sealed, digest(plain)}, err
}

// Open reports whether a plugin decrypts a sample. An error means that the
// plugin is out, which says nothing of its key.
func (Plugins) Open(ctx context.Context, entry config.Entry, sample Sample) (bool, error) {
	client, err := kmsclient.Dial(entry)
	if err != nil {
		return false, err
	}
	defer client.Close()
	plain, err := client.Open(ctx, sample.Sealed)
	if kmsclient.IsRefused(err) {
		return false, nil
	}
	return digest(plain) == sample.Digest, err
}

func digest(plain []byte) string { return fmt.Sprintf("%x", sha256.Sum256(plain)) }
