package keysearch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/unpack"
)

const (
	maxText = 4 << 20
	// maxEmbedding is how many layers of quoting and base64 are looked through.
	maxEmbedding = 6
	// maxDecoded bounds all that the base64 in one file may expand to.
	maxDecoded = 4 * maxText
	// maxMisses is how many mappings of one file may look like a config and be none.
	// Each try reads all that is inside the mapping, and they can nest.
	maxMisses  = 20
	maxSecrets = 10_000
	// shortestSecret is the length of 16 bytes in base64, without the padding.
	shortestSecret = 22
)

func isText(head []byte) bool {
	return !strings.Contains(config.Text(head[:min(len(head), 512)]), "\x00")
}

// search adds the config that data is, or else the keys in it. It knows no
// distribution's format: it looks in every string of YAML or JSON, and through base64.
func (f *Found) search(ctx context.Context, path string, data []byte) {
	s := &textSearch{found: f, ctx: ctx, path: path, room: maxDecoded}
	configs := s.text(data, 0, 0)
	if configs == 0 && config.Resembles(data) {
		if _, err := config.Parse(data); !config.IsPastLimit(err) {
			f.skip(path, err)
		}
	}
}

// textSearch is the search of one file. Its methods take the line of the file at
// which their input starts, or 0, and return how many configs they found.
type textSearch struct {
	found *Found
	ctx   context.Context
	path  string
	// room is what is left of maxDecoded, and misses counts towards maxMisses.
	room, misses int
}

func (s *textSearch) place(line int) string {
	if line == 0 {
		return s.path
	}
	return fmt.Sprintf("%s, line %d", s.path, line)
}

func (s *textSearch) text(data []byte, line, depth int) (configs int) {
	if len(data) < shortestSecret || depth > maxEmbedding || s.ctx.Err() != nil {
		return 0
	}
	resembles := config.Resembles(data)
	if resembles {
		if file, err := config.Parse(data); err == nil {
			s.found.Add(file, Place{Path: s.place(line)})
			configs++
			if !bytes.Contains(data, []byte("#")) && !bytes.Contains(data, []byte("\n---")) {
				return configs // nothing follows it, and no old key was commented out
			}
		}
	}
	plain := config.Text(data)
	if decoded, ok := fromBase64(strings.Join(strings.Fields(plain), "")); ok {
		return s.decoded(decoded, line, depth)
	}
	if configs == 0 && (resembles || len(base64Words(plain)) > 0) {
		for decoder := yaml.NewDecoder(strings.NewReader(plain)); ; {
			var document yaml.Node
			if decoder.Decode(&document) != nil || len(document.Content) == 0 {
				break
			}
			if root := document.Content[0]; root.Kind != yaml.ScalarNode {
				configs += s.node(root, line, depth)
			}
		}
	}
	// This finds what is in a comment, in a script, or in YAML that is broken.
	for i, text := range strings.Split(plain, "\n") {
		for _, word := range base64Words(text) {
			if decoded, ok := fromBase64(word); ok {
				configs += s.decoded(decoded, cmp.Or(line, i+1), depth)
			}
		}
	}
	return configs
}

// node does not follow aliases, whose anchors it comes to anyway.
func (s *textSearch) node(n *yaml.Node, line, depth int) (configs int) {
	if n.Kind == yaml.ScalarNode {
		return s.text([]byte(n.Value), cmp.Or(line, n.Line), depth+1)
	}
	isKind := func(child *yaml.Node) bool { return strings.HasPrefix(child.Value, "EncryptionConfig") }
	if n.Kind == yaml.MappingNode && s.misses < maxMisses && slices.ContainsFunc(n.Content, isKind) {
		data, _ := yaml.Marshal(n)
		if file, err := config.Parse(data); err == nil {
			s.found.Add(file, Place{Path: s.place(cmp.Or(line, n.Line))})
			return 1
		}
		s.misses++
	}
	for _, child := range n.Content {
		configs += s.node(child, line, depth)
	}
	return configs
}

// decoded searches what some base64 stands for: a secret, text, or compressed text.
func (s *textSearch) decoded(data []byte, line, depth int) (configs int) {
	if slices.Contains([]int{16, 24, 32}, len(data)) {
		s.found.addSecret(data, s.place(line))
	}
	if !bytes.HasPrefix(data, []byte("\x1f\x8b")) { // gzip, which cloud-init and Ignition use
		if !isText(data) {
			return 0
		}
		return s.text(data, line, depth+1)
	}
	if s.room <= 0 {
		return 0
	}
	// It was only a guess that this is an archive, so a failure is no news.
	_ = unpack.Walk(s.ctx, bytes.NewReader(data), unpack.Options{MaxBytes: int64(s.room)}, func(file unpack.File) error {
		data, err := readText(file)
		s.room -= max(len(data), unpack.HeadSize)
		configs += s.text(data, line, depth+1)
		return err
	})
	return configs
}

func fromBase64(s string) ([]byte, bool) {
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(s, "="))
	return data, err == nil
}

// base64Words returns the runs of base64's letters that are long enough to be a secret.
func base64Words(s string) []string {
	words := strings.FieldsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '+' && r != '/'
	})
	return slices.DeleteFunc(words, func(word string) bool { return len(word) < shortestSecret })
}

func (f *Found) addSecret(secret []byte, place string) {
	if len(f.Secrets) >= maxSecrets {
		return
	}
	wrapped := fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
		"providers": [{"aescbc": {"keys": [{"name": "unnamed", "secret": %q}]}}]}]}`, base64.StdEncoding.EncodeToString(secret))
	if file, err := config.Parse(wrapped); err == nil {
		f.Add(file, Place{Path: place, Bare: true})
	}
	if len(f.Secrets) == maxSecrets {
		f.skip(place, fmt.Errorf("from here on only whole configs are taken, since %d texts could be keys already", maxSecrets))
	}
}
