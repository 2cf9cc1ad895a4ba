package destroy

import (
	"context"
	"fmt"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func (p *Plan) holds(shape config.Shape) bool {
	return slices.ContainsFunc(shape.AllKeys(), func(key config.Key) bool { return key.Fingerprint == p.Fingerprint })
}

// checkRetired looks in the order in which a key travels, so that one on its way
// from the source to the API server is seen somewhere.
func (p *Plan) checkRetired() error {
	inUse := func(where, hint string) error {
		return fault.Errorf("%s is not retired: %s. Nothing was destroyed", p.Key, where).WithHint("%s", hint)
	}
	const wait = `see what "keyturn status" is waiting for`
	if held, err := p.inFile(p.opts.Source); err != nil {
		return fault.Unknown(err)
	} else if held {
		return inUse("the source has it", `run "keyturn rotate --keep 0", or take it out of the source, comments included`)
	}
	if held, _ := p.inFile(p.opts.Shared); held {
		return inUse("the cluster's shared source has it", `see "keyturn share"`)
	}
	if held, err := p.inFile(p.opts.Published); err != nil {
		return fault.Unknown(err)
	} else if held {
		return inUse("the published file has it", wait)
	}
	_, record, err := statedir.Peek(p.opts.StateDir)
	if err != nil {
		return fault.Unknown(fmt.Errorf("cannot tell which keys the API server has: %w", err))
	}
	hashes := append([]string{record.Published}, record.Overwritten...)
	if record.Pending != nil {
		hashes = append(hashes, record.Pending.Hash)
	}
	for _, hash := range hashes {
		// The file shows a key in a comment, and the shape outlasts the file.
		held, _ := p.inFile(p.archive.Path(hash))
		if shape, _ := p.archive.Shape(hash); held || p.holds(shape) {
			return inUse("the published file has it, or is about to", wait)
		}
	}
	if slices.ContainsFunc(slices.Concat(record.Tracked.Running, record.Tracked.Draining), p.holds) {
		return inUse("the API server may still be running a config that has it", `run "keyturn wait --for=live", and let the drain pass`)
	}
	return nil
}

func (p *Plan) inFile(path string) (bool, error) {
	data, err := config.ReadFile(path)
	if err != nil {
		return false, err
	}
	_, held, err := p.entry.Erase(data)
	return held, err
}

// checkNothingStored catches a key that was dropped by approval, or that a restore
// of etcd has made necessary again. An etcd that holds no cluster proves nothing.
func (p *Plan) checkNothingStored(ctx context.Context) (proved bool, err error) {
	objects, err := scan.CountUnder(ctx, scan.Etcd(p.opts.Etcd), p.Fingerprint, p.holders)
	if err != nil {
		return false, err
	}
	if objects > 0 {
		return false, fault.Errorf("etcd holds %s under %s. Nothing was destroyed", text.Count(objects, "object"), p.Key).
			WithHint(`add the key to the source as a reader and run "keyturn rewrite", or delete those objects`)
	}
	store, err := ledger.NewStore(p.opts.Etcd)
	if err != nil {
		return false, err
	}
	return store.HoldsCluster(ctx)
}

// checkRecordsUnneeded is checkNothingStored for a key that is gone from this machine, so that
// only its names can be looked for. After a restore of etcd, its records may be its last copy.
func (p *Plan) checkRecordsUnneeded(ctx context.Context, lives []statedir.Life) error {
	if p.opts.Etcd == nil {
		return nil
	}
	published, err := config.Open(p.opts.Published)
	if err != nil {
		return fault.Unknown(err)
	}
	result, err := scan.Run(ctx, scan.Etcd(p.opts.Etcd), scan.Options{Config: published, Depth: scan.Seeds, Known: p.archive.Shapes()})
	if err != nil {
		return fault.Unknown(err)
	}
	var objects int64
	for _, u := range result.Usage {
		if slices.ContainsFunc(lives, func(l statedir.Life) bool { return l.Key.Fingerprint == p.Fingerprint && l.Key.Named() == u.Key }) {
			objects += u.Unreadable
		}
	}
	if objects > 0 {
		return fault.Errorf("etcd holds %s under %s, and its sealed records may be the last copy. Nothing was destroyed", text.Count(objects, "object"), p.Key).
			WithHint(`run "keyturn recover --keys-from FILE --apply" with the private recovery key and then "keyturn rewrite", or delete those objects`)
	}
	return nil
}
