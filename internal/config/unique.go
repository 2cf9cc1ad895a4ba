package config

import (
	"fmt"
	"strings"
)

// Unique returns a file that means the same as f in other bytes, which differ
// for each n >= 1. kube-apiserver knows a config only by its hash, so this is
// how one publish of a config is told from an earlier one.
func (f *File) Unique(n int) (*File, error) {
	if n < 1 {
		return nil, fmt.Errorf("variant %d of a config does not exist: they are numbered from 1", n)
	}
	s, enc := decode(f.Bytes())
	eol := lineEnd(s)
	if isJSON(s) {
		// n in binary, so that the file stays small for any n. It goes inside
		// the braces, because YAML allows a tab only there.
		mark := strings.NewReplacer("0", " ", "1", "\t").Replace(fmt.Sprintf("%b", n))
		s = strings.Replace(s, "{", "{"+mark, 1)
	} else {
		// At the end of the file, a comment could change a block scalar.
		s = fmt.Sprintf("# keyturn: copy %d of this config, so that its hash is new%s%s", n, eol, s)
	}
	unique, err := Parse(enc.encode(s))
	if err != nil {
		return nil, fmt.Errorf("making a copy of the config with a new hash: %w", err)
	}
	if !sameBlocks(unique.blocks, f.blocks) {
		return nil, &Error{Cause: "adding a comment changes what the file means", Hint: "save it as plain YAML or JSON"}
	}
	return unique, nil
}
