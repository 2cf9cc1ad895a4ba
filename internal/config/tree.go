package config

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseTree returns the first document of s with the position of each value,
// which upstream's decoder does not keep. It is nil if there is no document.
func parseTree(s string) (*yaml.Node, *Error) {
	root, err := firstDocument(s)
	if err != nil {
		return nil, explainYAML(s, err)
	}
	if root == nil {
		return nil, nil
	}
	if err := checkAliases(root); err != nil {
		return nil, err
	}
	return root, nil
}

func firstDocument(s string) (*yaml.Node, error) {
	if isJSON(s) {
		// JSON has escapes that YAML lacks, and allows tabs where YAML does not.
		s = jsonToYAML.Replace(s)
	}
	var doc yaml.Node
	if err := yaml.NewDecoder(strings.NewReader(s)).Decode(&doc); err != nil {
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		return nil, err
	}
	return doc.Content[0], nil
}

// jsonToYAML moves no character, and changes only what is inside values.
var jsonToYAML = strings.NewReplacer(`\\`, `\\`, `\/`, `//`, `\ud`, `\u0`, `\uD`, `\u0`, "\t", " ")

// resolve follows an alias.
func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// pair is one field of a mapping.
type pair struct{ key, value *yaml.Node }

func (p pair) name() string { return resolve(p.key).Value }

// pairsOf returns the fields of a mapping, those merged in by "<<" included.
func pairsOf(n *yaml.Node) []pair {
	n = resolve(n)
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var pairs []pair
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch merge := key.Tag == "!!merge"; {
		case merge && resolve(value).Kind == yaml.MappingNode:
			pairs = append(pairs, pairsOf(value)...)
		case merge && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				pairs = append(pairs, pairsOf(item)...)
			}
		default:
			pairs = append(pairs, pair{key, value})
		}
	}
	return pairs
}

// find returns the value at a path such as "resources[0].providers", or nil,
// and the line of as much of the path as exists.
func find(root *yaml.Node, path string) (value *yaml.Node, line int) {
	if root == nil {
		return nil, 0
	}
	value, line = root, root.Line
	for _, step := range strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune(".[]", r) }) {
		parent := resolve(value)
		value = nil
		if i, err := strconv.Atoi(step); err == nil && parent.Kind == yaml.SequenceNode && i < len(parent.Content) {
			value, line = parent.Content[i], parent.Content[i].Line
		}
		for _, p := range pairsOf(parent) {
			if p.name() == step {
				value, line = p.value, p.key.Line
			}
		}
		if value == nil {
			break
		}
	}
	return resolve(value), line
}

// locatedIn gives e the line of its field. Only a refusal pays for the parse.
func (e *Error) locatedIn(data []byte) *Error {
	if e.Line == 0 {
		root, _ := parseTree(Text(data))
		_, e.Line = find(root, e.Field)
	}
	return e
}
