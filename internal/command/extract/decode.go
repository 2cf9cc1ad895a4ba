package extract

import (
	"bytes"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/keyturn-project/keyturn/internal/kube/wire"
)

var (
	protobufMagic = []byte(wire.Magic)
	cborMagic     = []byte{0xd9, 0xd9, 0xf7}
	// A decoder's own error may quote the object.
	errMalformed = errors.New("it decrypts, but is not a well-formed object")
)

// decode reads an object in any encoding that kube-apiserver stores.
func decode(scheme *runtime.Scheme, data []byte) (*unstructured.Unstructured, error) {
	if message, ok := bytes.CutPrefix(data, protobufMagic); ok {
		return decodeProtobuf(scheme, message)
	}
	object := &unstructured.Unstructured{}
	var err error
	switch {
	case bytes.HasPrefix(data, cborMagic):
		err = cbor.Unmarshal(data, &object.Object)
	case yaml.IsJSONBuffer(data):
		err = object.UnmarshalJSON(data)
	default:
		err = yaml.Unmarshal(data, &object.Object)
	}
	if err != nil || object.GetKind() == "" {
		return nil, errMalformed
	}
	return object, nil
}

func decodeProtobuf(scheme *runtime.Scheme, data []byte) (*unstructured.Unstructured, error) {
	var envelope runtime.Unknown
	if envelope.Unmarshal(data) != nil {
		return nil, errMalformed
	}
	stored := envelope.GroupVersionKind()
	version, _ := decodeAs(stored)
	typed, err := scheme.New(stored.GroupKind().WithVersion(version))
	message, isMessage := typed.(interface{ Unmarshal([]byte) error })
	if err != nil || !isMessage {
		return nil, fmt.Errorf("it decrypts, but keyturn cannot print a %s of %s; restore the snapshot to get it", stored.Kind, stored.GroupVersion())
	}
	if message.Unmarshal(envelope.Raw) != nil {
		return nil, errMalformed
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, errMalformed
	}
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(stored)
	return object, nil
}
