package config

import (
	"bytes"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
	"k8s.io/apiserver/pkg/apis/apiserver"
)

// kube-apiserver has no such limits. They are far above any real config, and
// keep a wrong file from taking minutes or gigabytes on a control-plane node.
const (
	maxSize = 1 << 20
	// maxExpanded bounds a file's weight once its aliases are expanded. Each
	// value weighs nodeWeight and its length.
	maxExpanded = 8 << 20
	nodeWeight  = 32
	// maxPairs bounds the work on a file's lists: validation compares each
	// resource of a block with every other, and each gets all the block's keys.
	maxPairs = 1 << 22
)

const (
	causeSize  = "the file is larger than 1 MiB"
	causeLists = "the file lists thousands of resources or keys"
)

// IsPastLimit reports whether err refuses a file for its size, and not its content.
func IsPastLimit(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Cause == causeSize || e.Cause == causeLists)
}

func tooLarge() *Error {
	return &Error{Cause: causeSize, Hint: "check that the path names an EncryptionConfiguration"}
}

// checkSize refuses a file that is too large as it is, or once expanded.
func checkSize(data []byte) *Error {
	if len(data) > maxSize {
		return tooLarge()
	}
	// An alias can at most double a document, so few files need a closer look.
	if !bytes.Contains(data, []byte("&")) || len(data) <= maxExpanded/nodeWeight>>bytes.Count(data, []byte("*")) {
		return nil
	}
	if isPlainJSON(data) {
		return nil
	}
	_, err := parseTree(Text(data))
	return err
}

// checkAliases refuses a tree whose aliases loop or expand beyond maxExpanded.
// Any other is safe to walk.
func checkAliases(root *yaml.Node) *Error {
	weights := map[*yaml.Node]int{} // of the anchors that have ended
	total := 0
	var walk func(*yaml.Node) *Error
	walk = func(n *yaml.Node) *Error {
		before := total
		total += nodeWeight + len(n.Value)
		if n.Kind == yaml.AliasNode {
			weight, ended := weights[n.Alias]
			total += weight
			if !ended || total > maxExpanded {
				return &Error{Line: n.Line, Cause: "the aliases in this file expand without end, or to megabytes", Hint: "write the values out in place of the aliases"}
			}
		}
		for _, child := range n.Content {
			if err := walk(child); err != nil {
				return err
			}
		}
		if n.Anchor != "" {
			weights[n] = total - before
		}
		return nil
	}
	return walk(root)
}

func checkListLengths(doc *apiserver.EncryptionConfiguration) *Error {
	pairs := 0
	for i, b := range doc.Resources {
		keys := 0
		for _, p := range b.Providers {
			_, static, _ := staticKeys(p)
			keys += max(1, len(static))
		}
		pairs += len(b.Resources) * (len(b.Resources) + 16*keys)
		if pairs > maxPairs {
			return &Error{
				Field: fmt.Sprintf("resources[%d]", i), Cause: causeLists,
				Hint: `use a wildcard such as "*.apps", and retire the keys that are not in use`,
			}
		}
	}
	return nil
}
