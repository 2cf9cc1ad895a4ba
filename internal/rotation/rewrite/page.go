package rewrite

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/wire"
)

// page is one answer to a LIST, cut into items. Only their names are decoded.
type page struct {
	items []item
	// next is the token for the following page, or "" after the last.
	next string
}

type item struct {
	namespace, name string
	// answer is what a GET of the object would have returned.
	answer
}

var errMalformed = errors.New("malformed list")

func parsePage(a answer) (page, error) {
	if rest, ok := bytes.CutPrefix(a.body, []byte(wire.Magic)); ok {
		return parseProtobufPage(rest)
	}
	var list struct {
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(a.body, &list); err != nil {
		return page{}, errMalformed
	}
	p := page{next: list.Metadata.Continue}
	for _, raw := range list.Items {
		var head struct {
			Metadata struct{ Namespace, Name string } `json:"metadata"`
		}
		if err := json.Unmarshal(raw, &head); err != nil {
			return page{}, errMalformed
		}
		p.items = append(p.items, item{head.Metadata.Namespace, head.Metadata.Name, answer{raw, apiserver.JSON}})
	}
	return p, nil
}

// Field numbers that all lists and all objects share.
const (
	fieldMetadata  protowire.Number = 1
	fieldItems     protowire.Number = 2
	fieldName      protowire.Number = 1
	fieldNamespace protowire.Number = 3
)

func parseProtobufPage(data []byte) (page, error) {
	var list runtime.Unknown
	if err := list.Unmarshal(data); err != nil {
		return page{}, errMalformed
	}
	kind, isList := strings.CutSuffix(list.Kind, "List")
	var meta metav1.ListMeta
	var items [][]byte
	ok := wire.EachField(list.Raw, func(number protowire.Number, content, _ []byte) {
		if number == fieldItems && content != nil {
			items = append(items, content)
		}
	})
	if !ok || !isList || meta.Unmarshal(wire.Field(list.Raw, fieldMetadata)) != nil {
		return page{}, errMalformed
	}
	p := page{next: meta.Continue}
	for _, raw := range items {
		envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: list.APIVersion, Kind: kind}, Raw: raw}
		body := make([]byte, len(wire.Magic)+envelope.Size())
		if _, err := envelope.MarshalTo(body[copy(body, wire.Magic):]); err != nil {
			return page{}, errMalformed
		}
		meta := wire.Field(raw, fieldMetadata)
		p.items = append(p.items, item{string(wire.Field(meta, fieldNamespace)), string(wire.Field(meta, fieldName)), answer{body, apiserver.Protobuf}})
	}
	return p, nil
}
