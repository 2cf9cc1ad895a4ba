package scan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/compression"
)

// ErrNoKey is the Err of an object whose key the config does not list for its
// resource. For a plaintext object that key is identity.
var ErrNoKey = errors.New("the config does not have this key for this resource")

// ErrCorrupt is the Err of an object that is Corrupt.
var ErrCorrupt = errors.New("the value is corrupt: it names no key, and is no Kubernetes object")

// reader is one key, ready to decrypt.
type reader struct {
	// key has its fingerprint.
	key    config.Key
	prefix []byte
	// origin is the config that the key came from.
	origin *config.File
	// knownAs is what origin calls the key, if secretSearch found it.
	knownAs config.Key
	open    openFunc
}

// openFunc returns the object that body, the bytes after the prefix of the value
// at path, decrypts to. It returns errGarbage if it decrypts to anything else,
// and an error that isInconclusive if it cannot tell.
// At Depth Seeds it may return no object.
type openFunc func(ctx context.Context, path, body []byte) ([]byte, error)

func (r *reader) cut(value []byte) (body []byte, fits bool) {
	if r.key == config.Plaintext {
		return value, !bytes.HasPrefix(value, []byte(encrypted))
	}
	return bytes.CutPrefix(value, r.prefix)
}

// rule is how the values of one resource are read. It chooses among keys as
// upstream's prefix transformer does. That is not used here, because it logs
// every failure and records metrics for every call.
type rule struct {
	labels labels
	// readers are the config's, in its order; none if nothing is decrypted.
	readers, spares []*reader
	// secrets, if set, is the last resort.
	secrets *secretSearch
	// reveal keeps each object's content in its finding.
	reveal bool
}

func (r *rule) callsPerObject() bool {
	return slices.ContainsFunc(slices.Concat(r.readers, r.spares), func(r *reader) bool { return r.key.Provider == config.KMSv1 })
}

// examine fills in what kv's value says. An error means that it cannot tell.
func (r *rule) examine(ctx context.Context, kv *mvccpb.KeyValue, f *finding) error {
	f.Key, f.also, f.body = r.labels.identify(kv.Value)
	f.KeyID = keyIDOf(f.Key, f.body)
	if len(r.readers) == 0 {
		f.Corrupt = f.Resource != "" && f.Key == config.Plaintext && !startsAsObject(kv.Value)
		return nil
	}
	f.Err = ErrNoKey
	for _, reader := range r.readers {
		body, fits := reader.cut(kv.Value)
		if !fits {
			continue
		}
		var plain []byte
		plain, f.Err = reader.open(ctx, kv.Key, body)
		if f.Err == nil {
			f.Key, f.body = reader.key.Named(), body
			f.also = nil // decrypting has settled which name it is
			r.keep(f, plain)
			return nil
		}
		if isInconclusive(f.Err) {
			return r.giveUp(kv, f)
		}
		if errors.Is(f.Err, errGarbage) {
			break // the API server would accept this decryption and try no other key, then fail to decode it
		}
	}
	if f.Key == config.Plaintext && !isPlaintext(kv.Value) {
		f.Corrupt, f.Err = true, ErrCorrupt
		return nil
	}
	r.trySpares(ctx, kv, f)
	return ctx.Err()
}

// giveUp ends a scan at a value that it cannot judge. Reveal goes on to the next.
func (r *rule) giveUp(kv *mvccpb.KeyValue, f *finding) error {
	if r.reveal {
		f.outage = f.Err
		return nil
	}
	if errors.Is(f.Err, compression.ErrUnknownAlgorithm) {
		return fmt.Errorf("%q: %w", kv.Key, f.Err)
	}
	return f.Err
}

func isPlaintext(value []byte) bool {
	_, err := objectIn(value)
	return !errors.Is(err, errGarbage)
}

func (r *rule) keep(f *finding, plain []byte) {
	if r.reveal {
		f.content = plain
	}
}

func (r *rule) trySpares(ctx context.Context, kv *mvccpb.KeyValue, f *finding) {
	for _, spare := range r.spares {
		body, fits := spare.cut(kv.Value)
		if !fits {
			continue
		}
		switch plain, err := spare.open(ctx, kv.Key, body); {
		case err == nil:
			f.rescue, f.outage = spare, nil
			r.keep(f, plain)
			return
		case isInconclusive(err):
			f.rescue, f.outage = spare, err
		}
	}
	if r.secrets == nil || f.rescue != nil || !f.Key.Provider.IsStatic() {
		return
	}
	if match, plain := r.secrets.open(ctx, f.Key, kv); match != nil {
		f.rescue = match
		r.keep(f, plain)
	}
}
