package scan

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// maxAttempts bounds how often compaction may send a scan back to the start.
	maxAttempts = 5
	// kmsV1Workers hides the latency of KMS v1, which costs a call per object.
	kmsV1Workers = 8
	// maxWorkers is enough to keep up with etcd, and leaves a large control
	// plane's other cores alone.
	maxWorkers = 4
)

// Run reads src at one revision. An error always means "could not tell": etcd
// or a KMS is out, or the scan was cut short. An object that the config cannot
// read is no error, but part of the Result.
func Run(ctx context.Context, src Source, opts Options) (*Result, error) {
	if opts.Config == nil && opts.Depth != Prefixes && opts.note == nil {
		return nil, errors.New("a scan that decrypts needs a config")
	}
	s := newScanner(src, opts)
	defer s.keys.close()
	for attempt := 1; ; attempt++ {
		if s.opts.Begin != nil {
			s.opts.Begin()
		}
		result, err := s.run(ctx, src.open(cmp.Or(s.opts.Timeout, DefaultTimeout)))
		if !errors.Is(err, errCompacted) {
			return result, err
		}
		if attempt == maxAttempts {
			return nil, fault.Errorf("%w, %d times running", err, attempt).
				WithHint("scan fewer resources at a time, or raise kube-apiserver's --etcd-compaction-interval")
		}
		klog.FromContext(ctx).V(1).Info("etcd compacted the scan's revision; starting over")
	}
}

// Prove is Run for a verdict. It also fails on an empty etcd, which proves
// nothing, and its errors are marked as "could not tell".
func Prove(ctx context.Context, src Source, opts Options) (*Result, error) {
	result, err := Run(ctx, src, opts)
	switch {
	case err != nil:
		return nil, fault.Unknown(err)
	case result.Empty:
		return nil, nothingUnder(src.prefix())
	}
	return result, nil
}

func nothingUnder(prefix string) error {
	return fault.Unknown(fault.Errorf("etcd holds nothing under %q, which proves nothing about the config", prefix).
		WithHint("check that this is the cluster's etcd, and that --etcd-prefix is the API server's"))
}

type scanner struct {
	opts   Options
	prefix string
	keys   *keyring
}

func newScanner(src Source, opts Options) *scanner {
	return &scanner{opts: opts, prefix: src.prefix(), keys: newKeyring(opts)}
}

// part is a span that the scan has to read, with the store that holds it.
type part struct {
	span
	view view
}

// batch is a page of one resource's objects.
type batch struct {
	resource string
	kvs      []*mvccpb.KeyValue
}

func (s *scanner) run(ctx context.Context, views []view) (*Result, error) {
	tally := newTally()
	var parts []part
	var total int64
	for i, v := range views {
		spans, err := survey(ctx, v, s.prefix)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			tally.result.Revision, tally.result.Empty = v.revision(), isEmpty(spans)
		}
		if i == 0 && s.opts.ListCRDs {
			tally.result.CRDs, err = crdNames(ctx, v, spans)
			if err != nil {
				return nil, err
			}
		}
		for _, sp := range spans {
			if sp.resource == "" || (v.holds(sp.resource) && s.opts.selects(sp.resource)) {
				parts, total = append(parts, part{sp, v}), total+sp.keys
			}
		}
	}

	// One page is fetched while the one before it is decrypted.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan batch)
	var fetcher errgroup.Group
	fetcher.Go(func() error { return fetch(ctx, parts, batches) })
	if err := s.consume(ctx, batches, total, tally); err != nil {
		cancel()
		_ = fetcher.Wait() // it can only report the cancellation
		return nil, err
	}
	if err := fetcher.Wait(); err != nil {
		return nil, err
	}
	return tally.finish(), nil
}

func fetch(ctx context.Context, parts []part, out chan<- batch) error {
	defer close(out)
	for _, p := range parts {
		err := readSpan(ctx, p.view, p.span, func(kvs []*mvccpb.KeyValue) error {
			select {
			case out <- batch{p.resource, kvs}:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) consume(ctx context.Context, batches <-chan batch, total int64, tally *tally) error {
	var done int64
	var findings []finding
	s.progress(done, total)
	for b := range batches {
		clear(findings) // so that the previous page can be freed
		findings = append(findings[:0], make([]finding, len(b.kvs))...)
		if err := s.examine(ctx, b, findings); err != nil {
			return err
		}
		for i := range findings {
			f := &findings[i]
			if f.Resource == "" && f.Key == config.Plaintext && resource.NeverEncrypted(strings.TrimPrefix(f.Path, s.prefix)) {
				continue
			}
			tally.add(f)
			tally.result.Lost.note(f.Object, s.opts.Config)
			if s.opts.note != nil {
				s.opts.note(f)
			}
			if s.opts.Visit != nil {
				if err := s.opts.Visit(f.Object); err != nil {
					return err
				}
			}
		}
		done += int64(len(b.kvs))
		s.progress(done, total)
	}
	return nil
}

func (s *scanner) progress(done, total int64) {
	if s.opts.Progress != nil {
		s.opts.Progress(done, total)
	}
}

// examine fills in a finding for each object of b.
func (s *scanner) examine(ctx context.Context, b batch, findings []finding) error {
	rule, err := s.keys.rule(b.resource)
	if err != nil {
		return err
	}
	workers := min(runtime.GOMAXPROCS(0), maxWorkers)
	if rule.callsPerObject() {
		workers = kmsV1Workers
	}
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(workers, len(b.kvs)) {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(b.kvs)); i = next.Add(1) - 1 {
				kv, f := b.kvs[i], &findings[i]
				f.Object, f.revision = Object{Path: string(kv.Key), Size: len(kv.Value)}, kv.ModRevision
				if kv.CreateRevision != 0 && kv.CreateRevision != kv.ModRevision {
					f.Updated = kv.ModRevision
				}
				if b.resource != "" {
					o, _ := resource.Locate(strings.TrimPrefix(f.Path, s.prefix))
					f.Resource = b.resource
					f.Namespace, f.Name = o.Namespace, o.Name
				}
				if err := rule.examine(ctx, kv, f); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
