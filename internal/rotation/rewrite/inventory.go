package rewrite

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"unique"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// inventory is what one scan found.
type inventory struct {
	shape    config.Shape
	keyIDs   map[config.Key]string // of the KMS v2 write keys
	revision int64
	stale    int
	// batches are the resources with something stale. The one named "" holds
	// the paths that belong to no known resource.
	batches map[string]*batch
	// turned means that some object is under an earlier key ID of its write key.
	turned bool
	// latest is the batch that the scan is adding to.
	latest *batch
	// listable is given to each batch.
	listable bool
}

// batch is objects of one resource, in etcd's order.
type batch struct {
	resource string
	want     target
	endpoint endpoint
	risks    risks
	guard    *spaceGuard
	objects  []object
	// listable means that objects has all that a LIST would return. Otherwise it has the stale ones.
	listable bool
	// surprised is set once a write has changed an object. Whatever the risks
	// seemed to be, the rest then get a dry run.
	surprised atomic.Bool
	// largestAccepted is a size in bytes that etcd is known to take.
	largestAccepted atomic.Int64
}

// object is kept small, as there may be a million.
type object struct {
	path string
	key  unique.Handle[config.Key]
	size int32
	// nameAt is where the namespace and the name begin in path.
	nameAt int32
	stale  bool
	// pending is set until this round has started on the object.
	pending bool
}

func (o *object) names() (namespace, name string) {
	if namespace, name, namespaced := strings.Cut(o.path[o.nameAt:], "/"); namespaced {
		return namespace, name
	}
	return "", o.path[o.nameAt:]
}

// target is what an object is, or should be, stored under.
type target struct {
	key   config.Key // with no fingerprint
	keyID string
}

func (s *inventory) target(resource string) target {
	key := s.shape.WriteKey(resource).Named()
	return target{key, s.keyIDs[key]}
}

func (s *inventory) isStale(o scan.Object) bool {
	has := target{o.Key, o.KeyID}
	if o.Resource != "" {
		return has != s.target(o.Resource)
	}
	// Nobody can say which rule governs this one, so any write key will do.
	return !slices.ContainsFunc(config.Patterns(s.shape), func(pattern string) bool { return has == s.target(pattern) })
}

// find scans etcd, and enters what is stale into r.attempts.
func (r *run) find(ctx context.Context, resources func(string) bool) (*inventory, error) {
	// A LIST needs the size of every object, stale or not. After the first round, too
	// few are stale for that to be worth the memory.
	s := &inventory{shape: r.Config.Shape(), listable: len(r.attempts) == 0}
	var err error
	if s.keyIDs, err = currentKeyIDs(ctx, r.Config); err != nil {
		return nil, unknown(ctx, err)
	}
	result, err := scan.Prove(ctx, scan.Etcd(r.Etcd), scan.Options{
		Config: r.Config, Depth: scan.Prefixes, Resources: resources,
		Begin: func() { s.batches, s.latest = map[string]*batch{}, nil },
		Visit: func(o scan.Object) error {
			if resources == nil || resources(o.Resource) {
				r.stored[o.Resource] = true
				s.add(o)
			}
			return nil
		},
	})
	if err != nil {
		return nil, unknown(ctx, err)
	}
	s.revision = result.Revision
	s.dropIfCurrent()
	for resource, b := range s.batches {
		for _, o := range b.objects {
			if !o.stale {
				continue
			}
			s.stale++
			if r.attempts[o.path] == nil {
				r.attempts[o.path] = &attempt{resource: resource}
			}
			if resource == "" {
				r.attempts[o.path].failure = errUnmapped
			}
		}
	}
	return s, nil
}

func (s *inventory) add(o scan.Object) {
	stale := s.isStale(o)
	if !stale && !s.listable {
		return
	}
	if stale && o.Key == s.target(o.Resource).key {
		s.turned = true
	}
	b := s.batches[o.Resource]
	if b == nil {
		b = &batch{resource: o.Resource, want: s.target(o.Resource), listable: s.listable}
		s.batches[o.Resource] = b
	}
	if b != s.latest {
		s.dropIfCurrent()
		s.latest = b
	}
	b.objects = append(b.objects, newObject(o, stale))
}

func newObject(o scan.Object, stale bool) object {
	nameAt := len(o.Path) - len(o.Name)
	if o.Namespace != "" {
		nameAt -= len(o.Namespace) + len("/")
	}
	return object{path: o.Path, key: unique.Make(o.Key), size: int32(o.Size), nameAt: int32(nameAt), stale: stale}
}

// dropIfCurrent keeps a scan from holding the name of every object in etcd.
func (s *inventory) dropIfCurrent() {
	if s.latest != nil && !slices.ContainsFunc(s.latest.objects, func(o object) bool { return o.stale }) {
		delete(s.batches, s.latest.resource)
	}
}

func (b *batch) pending() []*object {
	var pending []*object
	for i := range b.objects {
		if b.objects[i].pending {
			pending = append(pending, &b.objects[i])
		}
	}
	return pending
}

// index finds an object that a LIST has returned. The objects are in the order
// of their paths, which end in the namespace and the name.
func (b *batch) index(namespace, name string) (int, bool) {
	dir := b.objects[0].path[:b.objects[0].nameAt]
	return slices.BinarySearchFunc(b.objects, dir+path.Join(namespace, name), func(o object, path string) int {
		return strings.Compare(o.path, path)
	})
}

// worthListing reports whether most of what a LIST would return is wanted.
func (b *batch) worthListing() bool {
	var count, size, totalSize int
	for _, o := range b.objects {
		totalSize += int(o.size)
		if o.pending {
			count, size = count+1, size+int(o.size)
		}
	}
	return b.listable && count > 1 && 2*count >= len(b.objects) && 2*size >= totalSize
}

// currentKeyIDs asks the plugin behind each KMS v2 write key.
func currentKeyIDs(ctx context.Context, file *config.File) (map[config.Key]string, error) {
	var writers []config.Entry
	for _, entry := range file.KMSEntries() {
		writes := func(keys []config.Key) bool { return keys[0] == entry.Key }
		if entry.Key.Provider == config.KMSv2 && slices.ContainsFunc(slices.Collect(maps.Values(file.Shape().Rules)), writes) {
			writers = append(writers, entry)
		}
	}
	ids := map[config.Key]string{}
	for _, answer := range kmsclient.Probe(ctx, writers...) {
		if answer.Err != nil {
			return nil, fmt.Errorf("asking %s for its key ID: %w", answer.Key, answer.Err)
		}
		ids[answer.Key.Named()] = answer.KeyID
	}
	return ids, nil
}

// unknown leaves an interruption as what it is.
func unknown(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fault.Unknown(err)
}

func (s *inventory) hasStalePlaintext() bool {
	for _, b := range s.batches {
		if slices.ContainsFunc(b.objects, func(o object) bool { return o.stale && o.key.Value() == config.Plaintext }) {
			return true
		}
	}
	return false
}
