package scan

import (
	"bytes"
	"crypto/aes"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/keyturn-project/keyturn/internal/config"
)

// encrypted starts every value that is not stored as plaintext.
const encrypted = "k8s:enc:"

// markers is what each provider writes before the key's name.
var markers = map[config.Provider]string{
	config.AESCBC:    encrypted + "aescbc:v1:",
	config.AESGCM:    encrypted + "aesgcm:v1:",
	config.Secretbox: encrypted + "secretbox:v1:",
	config.KMSv1:     encrypted + "kms:v1:",
	config.KMSv2:     encrypted + "kms:v2:",
}

// These stand in where a value does not show its provider or its key's name.
const (
	unknownProvider config.Provider = "unknown"
	unknownName     string          = "?"
)

// KeyOf returns the key that one stored value names, without a fingerprint, and
// for KMS v2 the key ID. The longest name in known that fits is taken.
func KeyOf(value []byte, known ...config.Shape) (key config.Key, keyID string) {
	key, _, body := labelsFor("", known).identify(value)
	return key, keyIDOf(key, body)
}

// label is a key's name as it starts a stored value.
type label struct {
	key config.Key
	// local is set if some config has the key for the resource at hand.
	local bool
}

func storedPrefix(key config.Key) []byte {
	if key.Provider == config.Identity {
		return nil
	}
	return []byte(markers[key.Provider] + key.Name + ":")
}

// labels are the names that a scan can recognise. A name may hold colons, so a
// value alone does not say where the name ends.
type labels struct {
	byPrefix map[string]label
	// lengths are those of the prefixes, longest first.
	lengths []int
}

func labelsFor(resource string, shapes []config.Shape) labels {
	local := map[config.Key]bool{}
	for _, shape := range shapes {
		for _, keys := range shape.Rules {
			for _, key := range keys {
				local[key.Named()] = local[key.Named()] || resource == ""
			}
		}
		for _, key := range shape.Keys(resource) {
			local[key.Named()] = true
		}
	}
	all := labels{byPrefix: map[string]label{}}
	for key, isLocal := range local {
		if _, ok := markers[key.Provider]; ok {
			prefix := string(storedPrefix(key))
			all.byPrefix[prefix], all.lengths = label{key, isLocal}, append(all.lengths, len(prefix))
		}
	}
	slices.SortFunc(all.lengths, func(a, b int) int { return b - a })
	all.lengths = slices.Compact(all.lengths)
	return all
}

// identify returns the key that a value names, and the bytes after the name. If
// several known names fit, as "a" and "a:b" can, key is the longest and also has the rest.
func (ls labels) identify(value []byte) (key config.Key, also []config.Key, body []byte) {
	if !bytes.HasPrefix(value, []byte(encrypted)) {
		return config.Plaintext, nil, value
	}
	found := false
	for _, length := range ls.lengths {
		if length > len(value) {
			continue
		}
		switch l, fits := ls.byPrefix[string(value[:length])]; {
		case fits && !found:
			key, body = l.key, value[length:]
			found = true
		case fits && l.local:
			also = append(also, l.key)
		}
	}
	if !found {
		key, body = guess(value)
	}
	return key, also, body
}

// guess names the key of a value that no known name fits. It prefers the shortest
// possible name, since a longer one might include bytes of the ciphertext.
func guess(value []byte) (config.Key, []byte) {
	for provider, marker := range markers {
		rest, ok := bytes.CutPrefix(value, []byte(marker))
		if !ok {
			continue
		}
		colons := leadingColons(rest)
		if len(colons) == 0 {
			return config.Key{Provider: provider, Name: unknownName}, nil
		}
		end := colons[0]
		if provider == config.AESCBC {
			// Only whole blocks follow, which rules out the colons in the
			// timestamps that k3s puts in its names.
			if i := slices.IndexFunc(colons, func(at int) bool { return (len(rest)-at-1)%aes.BlockSize == 0 }); i >= 0 {
				end = colons[i]
			}
		}
		return config.Key{Provider: provider, Name: string(rest[:end])}, rest[end+1:]
	}
	return config.Key{Provider: unknownProvider, Name: unknownName}, nil
}

// leadingColons returns where a name could end in the text that b starts with.
func leadingColons(b []byte) []int {
	const longestName = 256
	var colons []int
	for at, r := range string(b[:min(len(b), longestName)]) {
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			break
		}
		if r == ':' && at > 0 {
			colons = append(colons, at)
		}
	}
	return colons
}
