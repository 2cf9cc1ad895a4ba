package record

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// identityFields tell one object from another. If one of them changes, the object
// has been replaced, and the new one does not inherit what was said of the old.
// If they turn up under another name beside it, the object has moved there.
var identityFields = []string{"id", "hash", "started"}

// Marshal is json.Marshal, but keeps the fields of previous that T does not have, at
// any depth. A field goes when the object that holds it does. In a list, only
// elements that are unchanged keep theirs. With no such field, the bytes are json.Marshal's.
func Marshal[T any](v T, previous []byte) ([]byte, error) {
	next, err := json.Marshal(v)
	var parsed T
	if err != nil || json.Unmarshal(previous, &parsed) != nil {
		return next, err
	}
	// Whatever does not survive being parsed and written again is unknown.
	known, err := json.Marshal(parsed)
	if err != nil {
		return nil, err
	}
	stored, err := json.Marshal(json.RawMessage(previous)) // without its indentation
	if err != nil {
		return nil, err
	}
	return graft(stored, known, next), nil
}

// graft returns next with what stored has and known lacks. The three are the same
// part of a record.
func graft(stored, known, next json.RawMessage) json.RawMessage {
	if bytes.Equal(stored, known) {
		return next
	}
	if s, k, n, ok := parseAll[map[string]json.RawMessage](stored, known, next); ok && n != nil {
		return graftObject(s, k, n, next)
	}
	if s, k, n, ok := parseAll[[]json.RawMessage](stored, known, next); ok && len(s) == len(k) {
		for i, element := range n {
			if j := slices.IndexFunc(k, func(old json.RawMessage) bool { return bytes.Equal(old, element) }); j >= 0 {
				n[i] = graft(s[j], element, element)
			}
		}
		next, _ = json.Marshal(n) // its parts have just been parsed
	}
	return next
}

// graftObject returns unchanged, which is next as it was written, if it adds nothing.
func graftObject(stored, known, next map[string]json.RawMessage, unchanged json.RawMessage) json.RawMessage {
	if slices.ContainsFunc(identityFields, func(name string) bool { return !bytes.Equal(known[name], next[name]) && isString(known[name]) }) {
		return unchanged
	}
	added := false
	for name, now := range next {
		if from := formerName(known, name, now); stored[from] != nil && known[from] != nil {
			next[name] = graft(stored[from], known[from], now)
			added = added || !bytes.Equal(next[name], now)
		}
	}
	for name, value := range stored {
		if known[name] == nil && next[name] == nil {
			next[name], added = value, true
		}
	}
	if !added {
		return unchanged
	}
	data, _ := json.Marshal(next) // its parts have just been parsed
	return data
}

// formerName returns the name that value had among the known fields, which is name unless it has moved.
func formerName(known map[string]json.RawMessage, name string, value json.RawMessage) string {
	id := identityOf(value)
	if id == "" || id == identityOf(known[name]) {
		return name
	}
	for _, other := range slices.Sorted(maps.Keys(known)) {
		if identityOf(known[other]) == id {
			return other
		}
	}
	return name
}

// identityOf returns "" for a value that has none of identityFields.
func identityOf(value json.RawMessage) (id string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(value, &fields) // only an object has any
	for _, name := range identityFields {
		if isString(fields[name]) {
			id += name + string(fields[name])
		}
	}
	return id
}

// isString tells a field from, say, the record of a member that is named "id".
func isString(value json.RawMessage) bool { return bytes.HasPrefix(value, []byte(`"`)) }

func parseAll[V any](stored, known, next json.RawMessage) (s, k, n V, ok bool) {
	ok = json.Unmarshal(stored, &s) == nil && json.Unmarshal(known, &k) == nil && json.Unmarshal(next, &n) == nil
	return s, k, n, ok
}
