package scan

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
)

// keyring builds each key's reader once for a scan, so that resources share
// KMS connections and unwrapped seeds.
type keyring struct {
	opts    Options
	shapes  []config.Shape
	rules   map[string]*rule
	readers map[readerID]*reader
	plugins []*kmsPlugin
	secrets *secretSearch
	reveal  bool
}

type readerID struct {
	key   config.Key
	spare bool
}

func newKeyring(opts Options) *keyring {
	shapes := slices.Clone(opts.Known)
	if opts.Config != nil {
		shapes = append(shapes, opts.Config.Shape())
	}
	for _, spare := range opts.Spares {
		shapes = append(shapes, spare.Shape())
	}
	k := &keyring{opts: opts, shapes: shapes, rules: map[string]*rule{}, readers: map[readerID]*reader{}}
	if opts.AnyName {
		files := slices.Concat([]*config.File{opts.Config}, opts.Spares, opts.Secrets)
		k.secrets = newSecretSearch(slices.DeleteFunc(files, func(f *config.File) bool { return f == nil }))
	}
	return k
}

func (k *keyring) rule(resource string) (*rule, error) {
	if r, ok := k.rules[resource]; ok {
		return r, nil
	}
	r := &rule{labels: labelsFor(resource, k.shapes), secrets: k.secrets, reveal: k.reveal}
	if resource != "" && k.opts.Depth != Prefixes {
		own := k.ownKeys(resource)
		for _, key := range own {
			if k.opts.onlyKMSv2 && !isKMSv2(key) {
				continue
			}
			reader, err := k.reader(k.opts.Config, readerID{key: key})
			if err != nil {
				return nil, err
			}
			r.readers = append(r.readers, reader)
		}
		for _, spare := range k.opts.Spares {
			for _, key := range spare.Shape().Keys(resource) {
				if key == config.Plaintext || slices.Contains(own, key) || (k.opts.spareKeys != nil && !k.opts.spareKeys(key)) {
					continue
				}
				// A spare that cannot be used is no reason to give up the scan.
				if reader, err := k.reader(spare, readerID{key, true}); err == nil && !slices.Contains(r.spares, reader) {
					r.spares = append(r.spares, reader)
				}
			}
		}
	}
	k.rules[resource] = r
	return r, nil
}

// ownKeys takes a missing config as an API server does: it reads only plaintext.
func (k *keyring) ownKeys(resource string) []config.Key {
	if k.opts.Config == nil {
		return []config.Key{config.Plaintext}
	}
	return k.opts.Config.Shape().Keys(resource)
}

func (k *keyring) reader(file *config.File, id readerID) (*reader, error) {
	if r, ok := k.readers[id]; ok {
		return r, nil
	}
	r := &reader{key: id.key, prefix: storedPrefix(id.key), origin: file}
	switch provider := id.key.Provider; {
	case provider == config.Identity:
		r.open = openPlaintext
	case provider.IsKMS():
		entry, _ := file.Entry(id.key)
		plugin, err := dialPlugin(entry)
		if err != nil {
			return nil, err
		}
		k.plugins = append(k.plugins, plugin)
		r.open = plugin.openV1
		if provider == config.KMSv2 {
			r.open = newSeedCache(plugin, k.opts.Depth == Seeds).open
		}
	default:
		entry, _ := file.Entry(id.key)
		cipher, err := entry.Decrypter()
		if err != nil {
			return nil, err
		}
		r.open = opener(cipher)
	}
	k.readers[id] = r
	return r, nil
}

func (k *keyring) close() {
	for _, p := range k.plugins {
		p.client.Close()
	}
}
