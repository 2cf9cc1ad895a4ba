package scan

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Revealed is an object with its content. If no config reads it, Err says why,
// and is marked as "could not tell" if a KMS that might have is out.
type Revealed struct {
	Object
	// Content is encoded as the API server stored it.
	Content []byte
	// By is the config whose key read the object. It is nil for plaintext.
	By *config.File
}

// Reveal decrypts the objects of a resource with whichever of configs has the
// key, and is the only way in which this package gives out their content. Unless
// it is empty, within is a namespace, a name, or both with a slash between.
func (s *Snapshot) Reveal(ctx context.Context, name, within string, configs []*config.File, each func(Revealed)) error {
	if len(s.live) == 0 {
		return nothingUnder(s.root)
	}
	scanner := newScanner(s, Options{Spares: configs})
	scanner.keys.reveal = true
	defer scanner.keys.close()
	for _, span := range s.spansOf(name, within) {
		err := readSpan(ctx, s, span, func(kvs []*mvccpb.KeyValue) error {
			findings := make([]finding, len(kvs))
			if err := scanner.examine(ctx, batch{name, kvs}, findings); err != nil {
				return err
			}
			for i := range findings {
				each(findings[i].revealed())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Snapshot) spansOf(name, within string) []span {
	between := func(from, to string) span {
		return span{resource: name, from: from, to: to, keys: int64(s.search(to) - s.search(from))}
	}
	dir, _ := resource.Dir(name)
	path := s.root + dir + within
	if within == "" {
		return []span{between(path, clientv3.GetPrefixRangeEnd(path))}
	}
	return []span{between(path, path+"\x00"), between(path+"/", clientv3.GetPrefixRangeEnd(path+"/"))}
}

func (f *finding) revealed() Revealed {
	r := Revealed{Object: f.Object, Content: f.content}
	switch {
	case f.outage != nil:
		r.Err = fault.Unknown(f.outage)
	case f.rescue != nil:
		r.Key, r.By, r.Err = f.rescue.key.Named(), f.rescue.origin, nil
	}
	return r
}
