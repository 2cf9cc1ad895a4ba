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
)

// page is one answer to a LIST, cut into items. Only their names are decoded:
// a typed struct would drop the fields that a newer server knows.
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
	if rest, ok := bytes.CutPrefix(a.body, []byte(apiserver.ProtobufMagic)); ok {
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
	items, ok := fields(list.Raw, fieldItems)
	if !ok || !isList || meta.Unmarshal(field(list.Raw, fieldMetadata)) != nil {
		return page{}, errMalformed
	}
	p := page{next: meta.Continue}
	for _, raw := range items {
		envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: list.APIVersion, Kind: kind}, Raw: raw}
		body := make([]byte, len(apiserver.ProtobufMagic)+envelope.Size())
		if _, err := envelope.MarshalTo(body[copy(body, apiserver.ProtobufMagic):]); err != nil {
			return page{}, errMalformed
		}
		meta := field(raw, fieldMetadata)
		p.items = append(p.items, item{string(field(meta, fieldNamespace)), string(field(meta, fieldName)), answer{body, apiserver.Protobuf}})
	}
	return p, nil
}

// fields returns each value of a message's length-delimited field.
func fields(message []byte, want protowire.Number) (values [][]byte, ok bool) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		if number == want && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tag:])
			values = append(values, value)
		}
		message = message[size:]
	}
	return values, true
}

func field(message []byte, want protowire.Number) []byte {
	if values, _ := fields(message, want); len(values) > 0 {
		return values[0]
	}
	return nil
}
