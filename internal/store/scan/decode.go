package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"

	"github.com/fxamacker/cbor/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/kube/wire"
	"github.com/keyturn-project/keyturn/internal/store/compression"
)

var (
	protobufMagic = []byte(wire.Magic)
	cborMagic     = []byte{0xd9, 0xd9, 0xf7}
)

// The default limits are below what a valid object can reach. The options are
// constant, and the tests would show an error.
var cborMode, _ = cbor.DecOptions{MaxNestedLevels: 10000, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()

// objectIn returns the object in a value that is not, or no longer, encrypted.
// It fails with errGarbage, or with compression.ErrUnknownAlgorithm.
func objectIn(plain []byte) ([]byte, error) {
	object, err := compression.Expand(plain)
	if errors.Is(err, compression.ErrUnknownAlgorithm) {
		return nil, err
	}
	if err != nil || !decodes(object) {
		return nil, errGarbage
	}
	return object, nil
}

// decodes reports whether data is well formed in one of the encodings that
// kube-apiserver stores. It knows no schema, so it holds for any kind of object.
func decodes(data []byte) bool {
	switch {
	case bytes.HasPrefix(data, protobufMagic):
		return decodesAsProtobuf(data[len(protobufMagic):])
	case bytes.HasPrefix(data, cborMagic):
		return cborMode.Wellformed(data) == nil
	case bytes.HasPrefix(bytes.TrimLeft(data, " \t\r\n"), []byte("{")):
		return json.Valid(data)
	case bytes.Contains(data, []byte("apiVersion: ")): // --storage-media-type=application/yaml
		var meta runtime.TypeMeta
		return yaml.Unmarshal(data, &meta) == nil && meta.Kind != ""
	}
	return false
}

// startsAsObject tells an object from ciphertext without reading all of it.
func startsAsObject(data []byte) bool {
	return bytes.HasPrefix(data, protobufMagic) || bytes.HasPrefix(data, []byte(`{"`)) || compression.IsFrame(data) || decodes(data)
}

// decodesAsProtobuf checks a runtime.Unknown, the object in it, and the
// object's metadata.
func decodesAsProtobuf(data []byte) bool {
	typeMeta, object, ok := firstTwoFields(data)
	if !ok || object == nil {
		return false
	}
	_, kind, typeOK := firstTwoFields(typeMeta)
	metadata, _, objectOK := firstTwoFields(object)
	_, _, metadataOK := firstTwoFields(metadata)
	return typeOK && len(kind) > 0 && objectOK && metadataOK
}

func firstTwoFields(message []byte) (first, second []byte, ok bool) {
	ok = wire.EachField(message, func(number protowire.Number, content, _ []byte) {
		switch number {
		case 1:
			first = content
		case 2:
			second = content
		}
	})
	return first, second, ok
}
