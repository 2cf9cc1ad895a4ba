package recover

import (
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// extend makes the new source: base, with the keys that it lacks as readers.
// It depends on base and the objects alone, and not on where a key was found, so
// every machine arrives at the same bytes.
func (p *Plan) extend(base *config.File) error {
	var readers []config.Reader
	for _, need := range p.needs.Met {
		if base.Shape().Reads(need.Resource, need.Key) {
			continue
		}
		readers = append(readers, config.Reader{Resource: need.Resource, Entry: need.Entry})
		added := Addition{Key: need.Key.String(), Resource: need.Resource, Objects: need.Objects}
		if need.From != nil {
			added.From = cmp.Or(p.opts.Found.Place(need.From.Hash()).Path, p.Source)
		}
		p.Added = append(p.Added, added)
	}
	after, err := base.WithReaders(readers)
	if err == nil {
		// Only what this adds is judged. Whatever else is wrong with base is the daemon's to say.
		err = after.Hazards(base)
	}
	if err != nil {
		return fault.Errorf("no one config can list every key that the objects need, so nothing was changed: %s", fault.Message(err)).
			WithHint(`"keyturn extract" reads each object with its own key, whatever the names`)
	}
	p.after = after
	return nil
}

// clashes returns the needed keys whose names stand for another secret in shape.
func (p *Plan) clashes(shape config.Shape) (needs []scan.Need) {
	for _, need := range p.needs.Met {
		if _, named := shape.Find(need.Resource, need.Key); named && need.Key.Provider.IsStatic() && !shape.Reads(need.Resource, need.Key) {
			needs = append(needs, need)
		}
	}
	return needs
}

// withoutNamesakes frees the names of the needed keys, by dropping the other secrets
// that have them. Where one of those writes, a new key takes over.
func (p *Plan) withoutNamesakes(base *config.File) (*config.File, error) {
	namesakes := map[config.Key]bool{}
	for _, need := range p.clashes(base.Shape()) {
		key, _ := base.Shape().Find(need.Resource, need.Key)
		if slices.ContainsFunc(p.needs.Met, func(other scan.Need) bool { return other.Key == key }) {
			return nil, fault.Errorf("objects are stored under two different secrets named %s, and no config may list both. Nothing was changed.", text.Safe(key.String())).
				WithHint(`"keyturn extract" reads them all from a snapshot; create the unreadable ones again from that. ` +
					"On a blank machine, first move the source away, and name it with --keys-from")
		}
		namesakes[key] = true
	}
	if len(namesakes) == 0 {
		return base, nil
	}
	base, err := p.rotateIf(base, func(key config.Key) bool { return namesakes[key] })
	if err != nil {
		return nil, err
	}
	blocks := slices.Clone(base.Blocks())
	for i, b := range blocks {
		blocks[i].Entries = slices.DeleteFunc(slices.Clone(b.Entries), func(e config.Entry) bool { return namesakes[e.Key] })
	}
	if p.before != nil && p.opts.Member == nil { // a member's archive has them
		p.addFile("replaced-source.yaml", "the source as it was, with keys that have lost their names", func(path string) error { return statedir.WriteFile(path, p.before.Bytes()) })
	}
	return config.Render(blocks)
}

// rotateIf puts new keys before the static write keys, if any of those must not write.
func (p *Plan) rotateIf(base *config.File, unfit func(config.Key) bool) (*config.File, error) {
	if !slices.ContainsFunc(base.Blocks(), func(b config.Block) bool { return b.Entries[0].Key.Provider.IsStatic() && unfit(b.Entries[0].Key) }) {
		return base, nil
	}
	if len(p.opts.RecoveryKeys) == 0 && (p.opts.Member == nil || !p.opts.Member.MayMakeKeys) {
		return nil, fault.Errorf("the source needs a new write key, and keyturn makes none that a backup would not open. Nothing was changed.").
			WithHint(`name the public key with --recovery-key; if it is lost, "keyturn recovery-key FILE" makes a new pair`)
	}
	rotated, keys, err := base.Rotate(config.RotateOptions{Keep: math.MaxInt})
	for _, key := range keys {
		p.NewKeys = append(p.NewKeys, key.String())
		p.changes = append(p.changes, func(context.Context) error { return p.noteMade(key) })
	}
	return rotated, err
}

// noteMade adds a new key to the history. A daemon that is given no recovery key would
// otherwise take it for one that the operator has backed up.
func (p *Plan) noteMade(key config.Key) error {
	if err := os.MkdirAll(p.opts.StateDir, 0o700); err != nil {
		return err
	}
	return statedir.OpenArchive(p.opts.StateDir).Log(statedir.Event{Time: time.Now().UTC(), Kind: statedir.KeyMade, Key: &key, Detail: "a recovery made " + key.String()})
}

// firstSource returns a source for a machine that has none. A key that was found never
// writes in it: it may have leaked, or be a forgery. Only a KMS goes on writing, as to
// move its objects under a static key is for the operator to choose.
func (p *Plan) firstSource() (*config.File, error) {
	encrypted := slices.DeleteFunc(slices.Clone(p.needs.Met), func(need scan.Need) bool { return need.From == nil })
	slices.SortStableFunc(encrypted, func(a, b scan.Need) int { return cmp.Compare(b.Objects, a.Objects) })
	always := func(config.Key) bool { return true }
	for _, need := range encrypted {
		writes := func(f *config.File) bool {
			return need.Key.Provider.IsKMS() && f.Shape().WriteKey(need.Resource) == need.Key
		}
		if i := slices.IndexFunc(p.opts.Found.Files, writes); i >= 0 {
			return p.rotateIf(p.opts.Found.Files[i], always)
		}
	}
	// The commonest key gives the new one its provider, and all give it its place in the series.
	block := config.Block{Resources: p.patternsOf(encrypted)}
	for _, need := range encrypted {
		if need.Key.Provider.IsStatic() {
			block.Entries = append(block.Entries, need.Entry)
		}
	}
	if len(block.Entries) == 0 {
		return nil, fault.Errorf("no object is under a static key, or under a KMS that a config found writes with, so nothing says what the source should be").
			WithHint(`write the source at %s, as "keyturn init" does, and run this again`, text.Safe(p.Source))
	}
	found, err := config.Render([]config.Block{block})
	if err != nil {
		return nil, err
	}
	rotated, err := p.rotateIf(found, always)
	if err != nil {
		return nil, err
	}
	entries := []config.Entry{rotated.Blocks()[0].Entries[0], {Key: config.Plaintext}}
	var blocks []config.Block
	for _, resource := range withNamesakes(encrypted) {
		blocks = append(blocks, config.Block{Resources: []string{resource}, Entries: entries})
		block.Resources = slices.DeleteFunc(block.Resources, func(pattern string) bool { return pattern == resource })
	}
	if len(block.Resources) > 0 {
		blocks = append(blocks, config.Block{Resources: block.Resources, Entries: entries})
	}
	return config.Render(blocks)
}

// withNamesakes returns the resources that need another secret under some name than an
// earlier need does, as when each block of a config had a "key1". No block may list both.
func withNamesakes(needs []scan.Need) []string {
	first, resources := map[config.Key]config.Key{}, map[string]bool{}
	for _, need := range needs {
		name := need.Key.Named()
		first[name] = cmp.Or(first[name], need.Key)
		if first[name] != need.Key {
			resources[need.Resource] = true
		}
	}
	return slices.Sorted(maps.Keys(resources))
}

// widen adds to the block of Secrets each resource that the backup has encrypted and base
// does not name. Otherwise a member's daemon would decrypt those objects, and a new daemon
// would never publish the file that the API server waits for.
func (p *Plan) widen(base *config.File) (*config.File, error) {
	shape, blocks := base.Shape(), slices.Clone(base.Blocks())
	var unnamed []string
	for _, need := range p.needs.Met {
		if _, named := config.Match(shape.Rules, need.Resource); !named && need.From != nil {
			unnamed = append(unnamed, need.Resource)
		}
	}
	if len(unnamed) == 0 || shape.WriteKey("secrets") == config.Plaintext {
		return base, nil
	}
	unnamed = slices.Compact(unnamed)
	i := config.BlockOf(blocks, "secrets")
	blocks[i].Resources = slices.Concat(blocks[i].Resources, unnamed)
	p.warn("the backup has %s encrypted, so the source now encrypts that as it does Secrets", text.Safe(strings.Join(unnamed, ", ")))
	return config.Render(blocks)
}

// patternsOf returns what the needed keys have encrypted, so that a resource which had
// no objects that day stays encrypted too. None of them covers another.
func (p *Plan) patternsOf(encrypted []scan.Need) []string {
	all := map[string]bool{"secrets": true}
	for _, need := range encrypted {
		for _, pattern := range append(p.opts.Found.Served(need.Key.Fingerprint), need.Resource) {
			if _, err := config.Generate(config.DefaultProvider, []string{pattern}); err == nil {
				all[pattern] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(pattern string) bool {
		others := maps.Clone(all)
		delete(others, pattern)
		_, covered := config.Match(others, pattern)
		return covered && pattern != config.Everything
	})
}
