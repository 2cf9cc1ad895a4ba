// Package wire walks Kubernetes' protobuf without its types, and without copying. A
// typed struct would drop the fields that a newer server knows.
package wire

import "google.golang.org/protobuf/encoding/protowire"

// Magic starts each protobuf object that an API server sends or stores.
const Magic = "k8s\x00"

// EachField visits a message's fields, and reports whether it is well formed.
// content is nil unless the field is length-delimited.
func EachField(message []byte, visit func(number protowire.Number, content, whole []byte)) bool {
	for len(message) > 0 {
		number, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			return false
		}
		var content []byte
		var n int
		if kind == protowire.BytesType {
			content, n = protowire.ConsumeBytes(message[tag:])
		} else {
			n = protowire.ConsumeFieldValue(number, kind, message[tag:])
		}
		if n < 0 {
			return false
		}
		visit(number, content, message[:tag+n])
		message = message[tag+n:]
	}
	return true
}

// Field returns the content of a length-delimited field, or nil if the message lacks it or is malformed.
func Field(message []byte, want protowire.Number) (found []byte) {
	wellFormed := EachField(message, func(number protowire.Number, content, _ []byte) {
		if number == want {
			found = content
		}
	})
	if !wellFormed {
		return nil
	}
	return found
}
