package destroy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/text"
)

const shortFingerprint = 8

// find returns the one secret that name stands for, as "aescbc/key1", "key1" or
// the start of a fingerprint, and the archived configs that have it.
func find(archive, sources *statedir.Archive, name string) (config.Entry, []*config.File, error) {
	named := func(key config.Key) bool {
		return key.String() == name || key.Name == name || (len(name) >= shortFingerprint && strings.HasPrefix(key.Fingerprint, name))
	}
	entries, holders := map[string]config.Entry{}, map[string][]*config.File{}
	for _, f := range slices.Concat(archive.Files(), sources.Files()) {
		for _, block := range f.Blocks() {
			for _, e := range block.Entries {
				holders[e.Key.Fingerprint] = append(holders[e.Key.Fingerprint], f)
				if e.Key != config.Plaintext && named(e.Key) {
					entries[e.Key.Fingerprint] = e
				}
			}
		}
	}
	fingerprints := slices.Sorted(maps.Keys(entries))
	if len(fingerprints) == 0 {
		return config.Entry{}, nil, notFound(archive, name, named)
	}
	if len(fingerprints) > 1 {
		var choices []string
		for _, fingerprint := range fingerprints {
			choices = append(choices, fmt.Sprintf("%s (%s, in config %s)",
				fingerprint[:shortFingerprint], entries[fingerprint].Key, text.ShortHash(holders[fingerprint][0].Hash())))
		}
		return config.Entry{}, nil, fault.Errorf("%q names %d different keys", name, len(choices)).
			WithHint("give a fingerprint instead: %s", strings.Join(choices, ", "))
	}
	entry := entries[fingerprints[0]]
	if entry.Key.Provider.IsKMS() {
		return config.Entry{}, nil, fault.Errorf("the key of %s is in the KMS, and in no file here", entry.Key).WithHint("destroy it there")
	}
	return entry, holders[fingerprints[0]], nil
}

func notFound(archive *statedir.Archive, name string, named func(config.Key) bool) error {
	for _, life := range archive.Lives() {
		if named(life.Key) && !life.Destroyed.IsZero() {
			return fmt.Errorf("%s: %w", life.Key, ErrAlready)
		}
	}
	return fault.Errorf("no archived config has a key %q", name).WithHint(`"keyturn history" lists them`)
}

// ErrAlready means that the key has been destroyed before.
var ErrAlready = errors.New("the key is destroyed already")

func (p *Plan) holds(shape config.Shape) bool {
	for _, keys := range shape.Rules {
		if slices.ContainsFunc(keys, func(key config.Key) bool { return key.Fingerprint == p.Fingerprint }) {
			return true
		}
	}
	return false
}

// checkRetired looks in the order in which a key travels, so that one on its way
// from the source to the API server is seen somewhere.
func (p *Plan) checkRetired() error {
	inUse := func(where, hint string) error {
		return fault.Errorf("%s is not retired: %s. Nothing was destroyed", p.Key, where).WithHint("%s", hint)
	}
	const wait = `see what "keyturn status" is waiting for`
	held, err := p.inFile(p.opts.Source)
	if err != nil {
		return fault.Unknown(err)
	} else if held {
		return inUse("the source has it", `run "keyturn rotate --keep 0", or take it out of the source, comments included`)
	}
	if held, _ := p.inFile(p.opts.Shared); held {
		return inUse("the cluster's shared source has it", `see "keyturn share"`)
	}
	if held, err = p.inFile(p.opts.Published); err != nil {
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
// of etcd has made necessary again.
func (p *Plan) checkNothingStored(ctx context.Context, holders []*config.File) error {
	objects, err := scan.CountUnder(ctx, scan.Etcd(p.opts.Etcd), p.Fingerprint, holders)
	if err == nil && objects > 0 {
		return fault.Errorf("etcd holds %s under %s. Nothing was destroyed", text.Count(objects, "object"), p.Key).
			WithHint(`add the key to the source as a reader and run "keyturn rewrite", or delete those objects`)
	}
	return err
}
