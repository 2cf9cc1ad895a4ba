package rewrite

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keyturn-project/keyturn/internal/kube/wire"
)

// content is an object, decoded only as far as it takes to compare it with another.
type content struct {
	meta metav1.ObjectMeta
	// One of these has all that is outside the metadata, as the server sent it.
	protobuf []byte
	json     map[string]any
}

var errNotAnObject = &failure{final: true, reason: "the API server's answer is not an object"}

func (a answer) decode() (content, error) {
	if data, ok := bytes.CutPrefix(a.body, []byte(wire.Magic)); ok {
		return protobufContent(data)
	}
	var c content
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	decoder := json.NewDecoder(bytes.NewReader(a.body))
	decoder.UseNumber() // a float would hide a change in a large integer
	if decoder.Decode(&c.json) != nil || json.Unmarshal(a.body, &head) != nil {
		return content{}, errNotAnObject
	}
	c.meta = head.Metadata
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		delete(c.json, name)
	}
	return c, nil
}

func protobufContent(data []byte) (content, error) {
	var envelope runtime.Unknown
	if envelope.Unmarshal(data) != nil {
		return content{}, errNotAnObject
	}
	// The server writes fields in the order of their numbers, so the metadata is first.
	var c content
	number, _, size := protowire.ConsumeField(envelope.Raw)
	if size < 0 || number != fieldMetadata || c.meta.Unmarshal(wire.Field(envelope.Raw[:size], fieldMetadata)) != nil {
		return content{}, errNotAnObject
	}
	c.protobuf = envelope.Raw[size:]
	return c, nil
}

// effect is what a write does to an object.
type effect int

const (
	unchanged effect = iota
	// labelled means that labels or annotations were added or set, and no more.
	labelled
	// changed means that something outside the metadata differs, or that part of
	// the metadata is lost.
	changed
)

func effectOf(before, after content) effect {
	was, is := before.meta, after.meta
	lostFinalizer := func(name string) bool { return !slices.Contains(is.Finalizers, name) }
	lostOwner := func(owner metav1.OwnerReference) bool {
		return !slices.ContainsFunc(is.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == owner.UID })
	}
	switch {
	case !bytes.Equal(before.protobuf, after.protobuf), !reflect.DeepEqual(before.json, after.json),
		losesKey(was.Labels, is.Labels), losesKey(was.Annotations, is.Annotations),
		slices.ContainsFunc(was.Finalizers, lostFinalizer), slices.ContainsFunc(was.OwnerReferences, lostOwner):
		return changed
	case !maps.Equal(was.Labels, is.Labels), !maps.Equal(was.Annotations, is.Annotations):
		return labelled
	}
	return unchanged
}

func losesKey(before, after map[string]string) bool {
	for key := range before {
		if _, kept := after[key]; !kept {
			return true
		}
	}
	return false
}

// hasFieldsOf reports whether one decoded JSON value has every field that another has.
func hasFieldsOf(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		fields, _ := whole.(map[string]any)
		for name, value := range part {
			if other, ok := fields[name]; !ok || !hasFieldsOf(other, value) {
				return false
			}
		}
	case []any:
		items, _ := whole.([]any)
		return slices.EqualFunc(items, part, hasFieldsOf)
	}
	return true
}
