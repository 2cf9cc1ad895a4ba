package config

import (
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
	isIt := func(other Entry) bool { return other.secret != nil && other.Key.Fingerprint == e.Key.Fingerprint }
	if f, err := Parse(data); err == nil && slices.ContainsFunc(f.blocks, func(b Block) bool { return slices.ContainsFunc(b.Entries, isIt) }) {
		rest, err := f.without(isIt)
		return rest, true, err
	}
	s, enc := decode(data)
	secret := strings.TrimRight(strings.Join(strings.Fields(e.secret.reveal()), ""), "=")
	if !strings.Contains(s, secret) {
		return data, false, nil
	}
	return enc.encode(strings.ReplaceAll(s, secret, erased)), true, nil
}

func (f *File) without(unwanted func(Entry) bool) ([]byte, error) {
	var blocks []Block
	for _, b := range f.blocks {
		if b.Entries = slices.DeleteFunc(slices.Clone(b.Entries), unwanted); len(b.Entries) > 0 {
			blocks = append(blocks, b)
		}
	}
	if len(blocks) == 0 {
		return nil, nil
	}
	rest, err := Render(blocks)
	if err != nil {
		return nil, err
	}
	return rest.Bytes(), nil
}
