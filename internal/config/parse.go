package config

import (
	"bytes"
	"encoding/base64"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
)

const (
	apiVersion = "apiserver.config.k8s.io/v1"
	kind       = "EncryptionConfiguration"
)

var decoder = func() runtime.Decoder {
	scheme := runtime.NewScheme()
	utilruntime.Must(apiserver.AddToScheme(scheme))
	utilruntime.Must(apiserverv1.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder()
}()

// Parse accepts what kube-apiserver accepts. Its errors are of type *Error.
func Parse(data []byte) (*File, error) {
	obj, _, err := decoder.Decode(data, nil, nil)
	doc, ok := obj.(*apiserver.EncryptionConfiguration)
	if err != nil || !ok {
		return nil, &Error{Cause: "the file is not an EncryptionConfiguration"}
	}
	if errs := validation.ValidateEncryptionConfiguration(doc, true); len(errs) > 0 {
		return nil, &Error{Field: errs[0].Field, Cause: "the value is not valid"}
	}
	f := &File{data: hide(bytes.Clone(data))}
	for _, r := range doc.Resources {
		var b Block
		for _, name := range r.Resources {
			b.Resources = append(b.Resources, canonical(name))
		}
		for _, p := range r.Providers {
			b.Entries = append(b.Entries, entriesOf(p)...)
		}
		f.blocks = append(f.blocks, b)
	}
	f.shape = ShapeOf(f.blocks)
	f.shape.Hash = Hash(data)
	return f, nil
}

func entriesOf(p apiserver.ProviderConfiguration) []Entry {
	static := func(provider Provider, keys []apiserver.Key) []Entry {
		entries := make([]Entry, len(keys))
		for i, k := range keys {
			raw, _ := base64.StdEncoding.DecodeString(k.Secret) // validation has decoded it once
			entries[i] = Entry{Key: Key{provider, k.Name, fingerprint(raw)}, secret: hide(k.Secret)}
		}
		return entries
	}
	switch {
	case p.AESCBC != nil:
		return static(AESCBC, p.AESCBC.Keys)
	case p.AESGCM != nil:
		return static(AESGCM, p.AESGCM.Keys)
	case p.Secretbox != nil:
		return static(Secretbox, p.Secretbox.Keys)
	case p.KMS != nil:
		e := Entry{
			Key: Key{Provider("kms-" + p.KMS.APIVersion), p.KMS.Name, fingerprint([]byte(p.KMS.Endpoint))},
			KMS: KMS{Endpoint: p.KMS.Endpoint, Timeout: p.KMS.Timeout.Duration},
		}
		if p.KMS.CacheSize != nil {
			e.KMS.CacheSize = *p.KMS.CacheSize
		}
		return []Entry{e}
	}
	return []Entry{{Key: Plaintext}}
}

// canonical spells a resource as Shape.Rules does: "secrets." is "secrets".
func canonical(name string) string {
	if plural, group, _ := strings.Cut(name, "."); group == "" && plural != "*" {
		return plural
	}
	return name
}
