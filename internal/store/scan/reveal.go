package scan

import (
	"cmp"
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// ErrZeroed is the Err of an object that may decode, and still not be what was stored.
var ErrZeroed = errors.New("part of it is a block of zeros, which in a file with no sound checksum may be damage")

// Revealed is an object with its content. If no config reads it, Err says why,
// and is marked as "could not tell" if a KMS that might have is out.
type Revealed struct {
	Object
	// Content is encoded as the API server stored it. It is also set with ErrZeroed, for plaintext.
	Content []byte
	// By is the config whose key read the object. It is nil for plaintext.
	By *config.File
	// KnownAs is set if By does not list the secret as Key for this resource, but as this.
	KnownAs config.Key
	// Doubtful means that a damaged part of the file may have changed or deleted the object.
	Doubtful bool
}

// Revealer decrypts objects with whichever secret reads them. It is the only way
// in which this package gives out their content.
type Revealer struct {
	snapshot *Snapshot
	scanner  *scanner
}

// NewRevealer takes configs and secrets as Options.Spares and Options.Secrets
// do. The caller must Close the result.
func (s *Snapshot) NewRevealer(configs, secrets []*config.File) (*Revealer, error) {
	if i, _ := s.find(s.root, 0); i == len(s.changes) || s.changes[i].key >= clientv3.GetPrefixRangeEnd(s.root) {
		return nil, nothingUnder(s.root)
	}
	scanner := newScanner(s, Options{Spares: configs, Secrets: secrets, AnyName: true})
	scanner.keys.reveal = true
	return &Revealer{s, scanner}, nil
}

// Close ends the connections to KMS plugins.
func (r *Revealer) Close() { r.scanner.keys.close() }

// Reveal hands over the objects of a resource, holding one page of them at a time.
// Unless it is empty, within is a namespace, a name, or both with a slash between.
func (r *Revealer) Reveal(ctx context.Context, name, within string, each func(Revealed) error) error {
	dir, _ := resource.Dir(name)
	path := r.snapshot.root + dir + within
	if within != "" {
		if err := r.reveal(ctx, name, r.snapshot.between(path, path+"\x00"), each); err != nil {
			return err
		}
		path += "/"
	}
	return r.reveal(ctx, name, r.snapshot.between(path, clientv3.GetPrefixRangeEnd(path)), each)
}

func (r *Revealer) reveal(ctx context.Context, name string, changes []*change, each func(Revealed) error) error {
	for len(changes) > 0 {
		kvs, err := r.snapshot.load(changes[:min(len(changes), maxPageKeys)], aimPageBytes)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		findings := make([]finding, len(kvs))
		if err := r.scanner.examine(ctx, batch{name, kvs}, findings); err != nil {
			return err
		}
		for i := range findings {
			if err := each(r.revealed(&findings[i], changes[i])); err != nil {
				return err
			}
		}
		changes = changes[len(kvs):]
	}
	return nil
}

func (r *Revealer) revealed(f *finding, c *change) Revealed {
	found := Revealed{Object: f.Object, Content: f.content, Doubtful: c.doubtful || c.revision < r.snapshot.doubtBefore}
	switch {
	case c.zeroed:
		found.Err = ErrZeroed
		if f.Key != config.Plaintext {
			found.Content = nil
		}
	case f.outage != nil:
		found.Err = fault.Unknown(f.outage)
	case f.rescue != nil:
		found.Key, found.KnownAs = f.rescue.key.Named(), f.rescue.knownAs
		found.By, found.Err = f.rescue.origin, nil
	}
	return found
}
