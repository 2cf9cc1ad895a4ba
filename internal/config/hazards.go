package config

import (
	"encoding/base64"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Hazards refuses a file that kube-apiserver would load, but that would then
// lose data, leave it in plaintext or show a key. Its errors are of type *Error.
//
// The known files are those that have been live; nil entries are skipped. One
// of them is never refused, and neither is a key for being as it is in one of
// them: there has to be a way on from any starting point.
func (f *File) Hazards(known ...*File) error {
	known = slices.DeleteFunc(slices.Clone(known), func(k *File) bool { return k == nil })
	if slices.ContainsFunc(known, func(k *File) bool { return k.Hash() == f.Hash() }) {
		return nil
	}
	if err := f.Strict(); err != nil {
		return err
	}
	h := newHazards(f, known)
	for _, check := range []func() *Error{h.ignoredText, h.cutKey, h.secretAsName, h.repeatedName, h.nestedName, h.unmatchedResource, h.misreadEndpoint} {
		if err := check(); err != nil {
			return err.locatedIn(f.Bytes())
		}
	}
	return nil
}

// maxWarnedResources bounds Warnings, each of which costs a parse for its line.
const maxWarnedResources = 10

// Warnings returns what is wrong with a file that is in use all the same,
// because it was adopted. Each is one line, which ends in what to do.
func (f *File) Warnings() []string {
	h := newHazards(f, nil)
	var found []*Error
	if f.loose != nil {
		e := f.loose.fault
		e.Cause += ", so kube-apiserver 1.31 and later would not start"
		e.Hint = "mend that in the source before an upgrade, and before any other edit"
		found = append(found, &e)
	}
	found = append(found, h.ignoredText(), h.secretAsName(), h.repeatedName(), h.nestedName())
	found = append(found, h.unmatchedResources()...)

	var warnings []string
	for _, e := range found {
		if e != nil {
			message, hint := fault.Split(e.locatedIn(f.Bytes()))
			warnings = append(warnings, message+"; "+hint)
		}
	}
	return warnings
}

func newHazards(f *File, known []*File) hazards {
	h := hazards{File: f, known: known, text: Text(f.Bytes())}
	for _, file := range append(slices.Clone(known), f) {
		for _, e := range file.entries() {
			if e.secret != nil {
				h.secrets = append(h.secrets, e.secret.reveal())
			}
		}
	}
	return h
}

type hazards struct {
	*File
	known   []*File
	text    string
	secrets secrets
}

// wasLive reports whether a known file has a key that match accepts.
func (h hazards) wasLive(match func(Key) bool) bool {
	for _, file := range h.known {
		for _, e := range file.entries() {
			if match(e.Key) {
				return true
			}
		}
	}
	return false
}

func (h hazards) isNew(key Key) bool { return !h.wasLive(func(k Key) bool { return k == key }) }

// cutKey finds a 32-byte key that truncation has made a valid 24-byte one. A
// key that ends in base64's padding is whole, whatever its size.
func (h hazards) cutKey() *Error {
	if last := h.text[len(h.text)-1]; last <= ' ' || last == '=' {
		return nil
	}
	text := squeeze(h.text)
	for at, e := range h.entries() {
		if e.secret == nil {
			continue
		}
		secret := squeeze(e.secret.reveal())
		if size := base64.StdEncoding.DecodedLen(len(secret)); size < keySize && strings.HasSuffix(text, secret) &&
			!h.wasLive(func(k Key) bool { return k.Fingerprint == e.Key.Fingerprint }) {
			return &Error{
				Field: at.field("secret"),
				Cause: fmt.Sprintf("the file ends, with no newline, inside a key of %d bytes: it looks truncated, and the whole key would not read what this one writes", size),
				Hint:  "deliver the file again; if the key really is that short, end the file with a newline",
			}
		}
	}
	return nil
}

// secretAsName finds a secret that would be stored beside what it protects.
func (h hazards) secretAsName() *Error {
	holdsSecret := h.secrets.matcher(16)
	for at, e := range h.entries() {
		if e.secret == nil && !e.Key.Provider.IsKMS() {
			continue
		}
		name := e.Key.Name
		spellsSecret := len(name) >= 16 && e.secret != nil && fingerprint([]byte(name)) == e.Key.Fingerprint
		if (spellsSecret || holdsSecret(name)) && h.isNew(e.Key) {
			return &Error{
				Field: at.field("name"),
				Cause: "the key's name holds a secret, and names are stored unencrypted with every object and shown in logs",
				Hint:  `use a plain name such as "key2"`,
			}
		}
	}
	return nil
}

// repeatedName finds two keys that a stored object's prefix cannot tell apart.
func (h hazards) repeatedName() *Error {
	type use struct {
		resource string
		key      Key
	}
	first := map[use]place{}
	for at, e := range h.entries() {
		if e.secret == nil {
			continue
		}
		for _, resource := range h.blocks[at.block].Resources {
			u := use{resource, e.Key.Named()}
			if earlier, twice := first[u]; twice {
				line := (&Error{Field: earlier.field("name")}).locatedIn(h.Bytes()).Line
				return &Error{
					Field: at.field("name"),
					Cause: fmt.Sprintf("duplicate key name %s (%s, for %s), first used on line %d: a stored object names its key, and could be decrypted with the wrong one",
						h.secrets.quote(e.Key.Name), e.Key.Provider, h.secrets.quote(resource), line),
					Hint: "keep the name for the secret that has been in use, and give the new secret a new name",
				}
			}
			first[u] = at
		}
	}
	return nil
}

// nestedName finds two keys such as "prod" and "prod:2". A colon ends the name
// in a stored value, so the first key's prefix also fits the second's values.
// The known files count, because a step between two files has the keys of both.
func (h hazards) nestedName() *Error {
	shapes := []Shape{h.Shape()}
	for _, file := range h.known {
		shapes = append(shapes, file.Shape())
	}
	for _, pattern := range Patterns(shapes...) {
		for short, long := range nestedPairs(pattern, shapes) {
			hasBoth := func(s Shape) bool { return s.names(pattern, short) && s.names(pattern, long) }
			if slices.ContainsFunc(shapes[1:], hasBoth) {
				continue
			}
			for at, e := range h.entries() {
				if name := e.Key.Named(); (name == short || name == long) && h.Shape().Reads(pattern, e.Key) {
					return &Error{
						Field: at.field("name"),
						Cause: fmt.Sprintf("the stored prefix of key %s also starts that of key %s (%s, for %s), so an object could be decrypted with the wrong one",
							h.secrets.quote(short.Name), h.secrets.quote(long.Name), short.Provider, h.secrets.quote(pattern)),
						Hint: "give a new key a name that is not another's plus a colon; if both have been in use, rotate until they are retired",
					}
				}
			}
		}
	}
	return nil
}

// nestedPairs yields each two of a pattern's keys where one name and a colon start the other.
func nestedPairs(pattern string, shapes []Shape) iter.Seq2[Key, Key] {
	return func(yield func(short, long Key) bool) {
		var keys []Key
		present := map[Key]bool{}
		for _, shape := range shapes {
			for _, key := range shape.Keys(pattern) {
				keys = append(keys, key.Named())
				present[key.Named()] = true
			}
		}
		for _, long := range keys {
			for end, r := range long.Name {
				short := Key{Provider: long.Provider, Name: long.Name[:end]}
				if r == ':' && present[short] && !yield(short, long) {
					return
				}
			}
		}
	}
}

func (h hazards) unmatchedResource() *Error {
	if all := h.unmatchedResources(); len(all) > 0 {
		return all[0]
	}
	return nil
}

func (h hazards) unmatchedResources() (all []*Error) {
	for i, b := range h.blocks {
		for j, name := range b.Resources {
			if canMatch(name) {
				continue
			}
			all = append(all, &Error{
				Field: resourceField(i, j),
				Cause: fmt.Sprintf("resource %s matches nothing that kube-apiserver stores, so what you meant would stay in plaintext", h.secrets.quote(name)),
				Hint:  suggestResource(name),
			})
			if len(all) == maxWarnedResources {
				return all
			}
		}
	}
	return all
}

// misreadEndpoint finds a socket path that is not the one its URL seems to say.
func (h hazards) misreadEndpoint() *Error {
	for at, e := range h.entries() {
		if !e.Key.Provider.IsKMS() || !h.isNew(e.Key) {
			continue
		}
		u, err := url.Parse(e.KMS.Endpoint)
		switch {
		case err != nil || u.Path == "":
			return &Error{Field: at.field("endpoint"), Cause: "kube-apiserver would find no socket path in this endpoint", Hint: endpointHint + ", or unix:///@name for an abstract socket"}
		case u.Host != "" && u.Host != "localhost":
			return &Error{Field: at.field("endpoint"), Cause: "the endpoint has only two slashes, so kube-apiserver would drop the first directory of the path and dial another socket", Hint: endpointHint}
		}
	}
	return nil
}
