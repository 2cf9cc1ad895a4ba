package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// schema describes a value of the file. It serves only to explain a refusal.
type schema struct {
	fields map[string]*schema // a mapping
	item   *schema            // a list
	// Otherwise a scalar, which valid accepts and want describes.
	valid func(*yaml.Node) bool
	want  string
}

var (
	textSchema     = &schema{want: "text", valid: isText}
	integerSchema  = &schema{want: "a whole number, such as 1000", valid: func(n *yaml.Node) bool { return n.Decode(new(int32)) == nil && n.Tag == "!!int" }}
	durationSchema = &schema{want: "a duration with a unit, such as 3s", valid: func(n *yaml.Node) bool {
		_, err := time.ParseDuration(n.Value)
		return err == nil && isText(n)
	}}
	staticSchema = &schema{fields: map[string]*schema{
		"keys": {item: &schema{fields: map[string]*schema{"name": textSchema, "secret": textSchema}}},
	}}
	providerSchema = &schema{fields: map[string]*schema{
		"aescbc": staticSchema, "aesgcm": staticSchema, "secretbox": staticSchema,
		"identity": {fields: map[string]*schema{}},
		"kms": {fields: map[string]*schema{
			"apiVersion": textSchema, "name": textSchema, "endpoint": textSchema, "timeout": durationSchema, "cachesize": integerSchema,
		}},
	}}
	fileSchema = &schema{fields: map[string]*schema{
		"apiVersion": textSchema, "kind": textSchema,
		"resources": {item: &schema{fields: map[string]*schema{"resources": {item: textSchema}, "providers": {item: providerSchema}}}},
	}}
)

// isText reports whether YAML 1.1 reads a scalar as a string.
func isText(n *yaml.Node) bool {
	if n.Style == 0 && slices.Contains(keywords, strings.ToLower(n.Value)) {
		return false
	}
	return n.Tag != "!!int" && n.Tag != "!!float" && n.Tag != "!!bool"
}

func isNull(n *yaml.Node) bool { return n == nil || (n.Kind == yaml.ScalarNode && n.Tag == "!!null") }

// checkDocument returns the first way in which a tree is not a config.
func checkDocument(root *yaml.Node) *Error {
	switch {
	case root == nil:
		return &Error{Line: 1, Cause: "the file is empty, or holds only comments", Hint: "deliver it again; " + lostHint}
	case isNull(root):
		return &Error{Line: 1, Cause: "the first YAML document is empty, and kube-apiserver reads no other", Hint: `the config must follow the first "---" directly`}
	case root.Kind != yaml.MappingNode:
		return &Error{Line: root.Line, Cause: "the file is not an " + kind + ": it has no fields", Hint: "check the path, and that the content is not still in base64"}
	}
	// The fields of another kind of file are beside the point.
	gotKind, line := find(root, "kind")
	kindErr := &Error{Line: line, Field: "kind", Cause: "the file is not an " + kind, Hint: `check the path; a config says "kind: ` + kind + `"`}
	if !isNull(gotKind) && gotKind.Kind == yaml.ScalarNode && gotKind.Value != kind && gotKind.Value != legacyKind && len(strings.Fields(gotKind.Value)) == 1 {
		return kindErr
	}
	if err := fileSchema.check(root, ""); err != nil {
		return err
	}
	if isNull(gotKind) {
		kindErr.Cause, kindErr.Hint = "the field is missing", `add "kind: `+kind+`"`
	}
	if isNull(gotKind) || (gotKind.Value != kind && gotKind.Value != legacyKind) {
		return kindErr
	}
	version, line := find(root, "apiVersion")
	switch {
	case isNull(version):
		return &Error{Line: line, Field: "apiVersion", Cause: "the field is missing", Hint: `add "apiVersion: ` + apiVersion + `"`}
	case (gotKind.Value != kind || version.Value != apiVersion) && (gotKind.Value != legacyKind || version.Value != legacyAPIVersion):
		return &Error{
			Line: line, Field: "apiVersion", Cause: "kube-apiserver knows no " + gotKind.Value + " of this version",
			Hint: `write "apiVersion: ` + apiVersion + `" and "kind: ` + kind + `"`,
		}
	}
	return nil
}

func (s *schema) check(at *yaml.Node, path string) *Error {
	n := resolve(at)
	wrong := func(want, hint string) *Error {
		return &Error{Line: at.Line, Field: path, Cause: "the value must be " + want, Hint: hint}
	}
	switch {
	case isNull(n):
		return nil
	case n.Kind == yaml.MappingNode && len(n.Content) > 0 && n.Content[0].Kind == yaml.MappingNode:
		return &Error{Line: at.Line, Field: path, Cause: `the value is a template's "{{ }}" placeholder`, Hint: "render the template first"}
	case s.fields != nil && n.Kind == yaml.MappingNode:
		return s.checkFields(n, path)
	case s.fields != nil && len(s.fields) == 0:
		return wrong("{}", `write "identity: {}"`)
	case s.fields != nil:
		return wrong("a mapping, but is "+describe(n), s.fieldsHint()+`, each written as "field: value"`)
	case s.item != nil && n.Kind != yaml.SequenceNode:
		return wrong("a list, but is "+describe(n), `start each item on a line of its own with "- "`)
	case s.item != nil:
		for i, item := range n.Content {
			if err := s.item.check(item, fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case n.Kind != yaml.ScalarNode:
		return wrong(s.want+", but is "+describe(n), "check the indentation, and put quotes around a value that holds a colon or a bracket")
	case !s.valid(n) && s == textSchema:
		return wrong("text, but YAML reads it as a number or as true or false", "put quotes around it")
	case !s.valid(n):
		return wrong(s.want, "correct it, or leave the field out for the default")
	}
	return nil
}

func (s *schema) checkFields(n *yaml.Node, path string) *Error {
	seen := map[string]int{}
	for _, p := range pairsOf(n) {
		name := p.name()
		field, ok := s.fields[name]
		if !ok {
			return s.unknownField(name, path, p.key.Line)
		}
		child := strings.TrimPrefix(path+"."+name, ".")
		if first, twice := seen[name]; twice {
			return &Error{
				Line: p.key.Line, Field: child, Cause: fmt.Sprintf("the field is already set on line %d", first),
				Hint: `remove one, or start a new list item with "- "`,
			}
		}
		seen[name] = p.key.Line
		if err := field.check(p.value, child); err != nil {
			return err
		}
	}
	return nil
}

func (s *schema) unknownField(name, path string, line int) *Error {
	e := &Error{Line: line, Field: path, Cause: "unknown field" + hiddenNote, Hint: s.fieldsHint()}
	nearest, isNear := closest(strings.ToLower(name), slices.Sorted(maps.Keys(s.fields)), 2)
	before, _, hasColon := strings.Cut(name, ":")
	switch {
	case hasColon && s.fields[before] != nil:
		e.Cause, e.Hint = fmt.Sprintf("there is no space after %q", before+":"), "add one"
	case fileSchema.mentions(name):
		e.Cause, e.Hint = fmt.Sprintf("field %q does not belong here", name), "check its indentation; "+e.Hint
	case isNear:
		e.Cause, e.Hint = fmt.Sprintf("unknown field %q", name), fmt.Sprintf("did you mean %q?", nearest)
	case plainWord.MatchString(name):
		e.Cause = fmt.Sprintf("unknown field %q", name)
	}
	return e
}

// mentions reports whether name is a field anywhere in s.
func (s *schema) mentions(name string) bool {
	for field, child := range s.fields {
		if field == name || child.mentions(name) {
			return true
		}
	}
	return s.item != nil && s.item.mentions(name)
}

func (s *schema) fieldsHint() string {
	if len(s.fields) == 0 {
		return `identity has no fields: write "identity: {}"`
	}
	return "the fields here are: " + strings.Join(slices.Sorted(maps.Keys(s.fields)), ", ")
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	}
	return "a single value"
}
