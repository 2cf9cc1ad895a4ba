package config

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// erased stands where a secret stood. It is not base64, so it cannot pass for a key.
const erased = "(destroyed)"

// Erase returns data without the secret of a static key, and whether it held
// that. A config that uses the secret, under any name, is written afresh without
// those keys, and is nil if nothing is left of it. In anything else, such as a
// comment or a file that does not parse, the secret's text is replaced.
func (e Entry) Erase(data []byte) (rest []byte, held bool, err error) {
	if f, err := Parse(data); err == nil && f.uses(e.Key.Fingerprint) {
		rest, err := f.without(e.Key.Fingerprint)
		return rest, true, err
	}
	s, enc := decode(data)
	secret := strings.TrimRight(squeeze(e.secret.reveal()), "=")
	if !strings.Contains(s, secret) {
		return data, false, nil
	}
	return enc.encode(strings.ReplaceAll(s, secret, erased)), true, nil
}

func (f *File) uses(fingerprint string) bool {
	for _, e := range f.entries() {
		if e.Key.Fingerprint == fingerprint {
			return true
		}
	}
	return false
}

func (f *File) without(fingerprint string) (rest []byte, err error) {
	var blocks []Block
	for _, b := range f.blocks {
		b.Entries = slices.DeleteFunc(slices.Clone(b.Entries), func(e Entry) bool { return e.Key.Fingerprint == fingerprint })
		if len(b.Entries) > 0 {
			blocks = append(blocks, b)
		}
	}
	if len(blocks) > 0 {
		rendered, err := Render(blocks)
		if err != nil {
			return nil, err
		}
		rest = slices.Clone(rendered.Bytes())
	}
	for _, secret := range f.unusedSecrets() {
		rest = fmt.Appendf(rest, "# also in the file, and not in use: %s\n", secret)
	}
	return rest, nil
}

// HasUnusedSecret reports whether the file's text has something like a secret that
// none of its keys has. An old key that has been commented out may be the last copy.
func (f *File) HasUnusedSecret() bool { return len(f.unusedSecrets()) > 0 }

func (f *File) unusedSecrets() (unused []string) {
	var inUse secrets
	for _, e := range f.entries() {
		if e.secret != nil {
			inUse = append(inUse, squeeze(e.secret.reveal()))
		}
	}
	// Sharing 20 characters also rules out one line of a secret that is folded.
	isInUse := inUse.matcher(20)
	for _, word := range base64Word.FindAllString(Text(f.Bytes()), -1) {
		raw, err := base64.StdEncoding.DecodeString(word)
		if err == nil && slices.Contains([]int{16, 24, keySize}, len(raw)) && !isInUse(word) {
			unused = append(unused, word)
		}
	}
	return unused
}

var base64Word = regexp.MustCompile(`[A-Za-z0-9+/]{22,}=*`)

// squeeze takes out white space, which base64 may be folded with.
func squeeze(s string) string { return strings.Join(strings.Fields(s), "") }
