package config

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	sigsyaml "sigs.k8s.io/yaml"
)

const (
	apiVersion = "apiserver.config.k8s.io/v1"
	kind       = "EncryptionConfiguration"
	// A mistake in early Kubernetes docs made this pair valid too.
	legacyAPIVersion = "v1"
	legacyKind       = "EncryptionConfig"
)

var decoder = func() runtime.Decoder {
	scheme := runtime.NewScheme()
	utilruntime.Must(apiserver.AddToScheme(scheme))
	utilruntime.Must(apiserverv1.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder()
}()

// Parse accepts what some supported kube-apiserver accepts with automatic reload
// on, up to the limits in limits.go: see Strict for what only older ones do. It
// does not consult the KMSv1 feature gate. Its errors are of type *Error.
//
// Upstream's decoder and validation give the verdict. Their errors quote the
// file, keys included, so the reason is then worked out again here.
func Parse(data []byte) (*File, error) {
	if err := checkSize(data); err != nil {
		return nil, err
	}
	doc, strict := decodeDocument(data)
	if doc == nil {
		return nil, explainDecoding(data)
	}
	if !strict {
		return parseLoose(data, doc)
	}
	if err := validate(doc); err != nil {
		return nil, err.locatedIn(data)
	}
	return newFile(data, doc), nil
}

// Resembles reports whether data names a config's kind, as one that is damaged may still do.
func Resembles(data []byte) bool {
	return strings.Contains(Text(data), legacyKind) // the usual kind starts with it
}

func newFile(data []byte, doc *apiserver.EncryptionConfiguration) *File {
	f := &File{data: hide(bytes.Clone(data))}
	for i, r := range doc.Resources {
		var b Block
		var places []place
		for _, name := range r.Resources {
			b.Resources = append(b.Resources, canonical(name))
		}
		for j, p := range r.Providers {
			for k, e := range entriesOf(p) {
				b.Entries = append(b.Entries, e)
				places = append(places, place{e.Key.Provider, i, j, k})
			}
		}
		f.blocks, f.places = append(f.blocks, b), append(f.places, places)
	}
	f.shape = ShapeOf(f.blocks)
	f.shape.Hash = Hash(data)
	return f
}

// decodeDocument is upstream's decoder at half the cost. That converts YAML to
// JSON twice, leniently for the content and strictly for the verdict, although
// the two agree whenever the strict conversion succeeds. A document that is
// not strict has unknown or repeated fields.
func decodeDocument(data []byte) (doc *apiserver.EncryptionConfiguration, strict bool) {
	if !utilyaml.IsJSONBuffer(data) {
		if converted, err := sigsyaml.YAMLToJSONStrict(data); err == nil && utilyaml.IsJSONBuffer(converted) {
			data = converted
		}
	}
	obj, _, err := decoder.Decode(data, nil, nil)
	if err != nil && !runtime.IsStrictDecodingError(err) {
		return nil, false
	}
	doc, _ = obj.(*apiserver.EncryptionConfiguration)
	return doc, err == nil
}

// canonical spells a resource as Shape.Rules does: "secrets." is "secrets".
func canonical(name string) string {
	if plural, group, _ := strings.Cut(name, "."); group == "" && plural != "*" {
		return plural
	}
	return name
}

// staticKeys returns p's keys, if it is a static provider.
func staticKeys(p apiserver.ProviderConfiguration) (Provider, []apiserver.Key, bool) {
	switch {
	case p.AESCBC != nil:
		return AESCBC, p.AESCBC.Keys, true
	case p.AESGCM != nil:
		return AESGCM, p.AESGCM.Keys, true
	case p.Secretbox != nil:
		return Secretbox, p.Secretbox.Keys, true
	}
	return "", nil, false
}

func entriesOf(p apiserver.ProviderConfiguration) []Entry {
	if provider, keys, ok := staticKeys(p); ok {
		entries := make([]Entry, len(keys))
		for i, k := range keys {
			raw, _ := base64.StdEncoding.DecodeString(k.Secret) // validation has decoded it once
			entries[i] = Entry{Key: Key{provider, k.Name, fingerprint(raw)}, secret: hide(k.Secret)}
		}
		return entries
	}
	if p.KMS == nil {
		return []Entry{{Key: Plaintext}}
	}
	e := Entry{
		Key: Key{Provider("kms-" + p.KMS.APIVersion), p.KMS.Name, fingerprint([]byte(p.KMS.Endpoint))},
		KMS: KMS{Endpoint: p.KMS.Endpoint, Timeout: p.KMS.Timeout.Duration},
	}
	if p.KMS.CacheSize != nil {
		e.KMS.CacheSize = *p.KMS.CacheSize
	}
	return []Entry{e}
}

// place is where in its file an entry is defined: the indexes of its block, of
// its item in the block's providers, and of its key in that item.
type place struct {
	provider         Provider
	block, item, key int
}

// field returns the path of one of the entry's fields.
func (p place) field(name string) string {
	if p.provider.IsKMS() {
		return fmt.Sprintf("%s.kms.%s", providerField(p.block, p.item), name)
	}
	return fmt.Sprintf("%s.%s.keys[%d].%s", providerField(p.block, p.item), p.provider, p.key, name)
}

func providerField(block, i int) string { return fmt.Sprintf("resources[%d].providers[%d]", block, i) }
func resourceField(block, i int) string { return fmt.Sprintf("resources[%d].resources[%d]", block, i) }
