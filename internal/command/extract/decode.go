package extract

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Protobuf, in which built-in objects are stored, names no fields, so it takes the
// Go types to read it. Each group makes the binary larger: these are the ones
// that hold what people write themselves.
var builtin = sync.OnceValue(func() *protobuf.Serializer {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, coordinationv1.AddToScheme,
		networkingv1.AddToScheme, rbacv1.AddToScheme, storagev1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(scheme))
	return protobuf.NewSerializer(scheme, scheme)
})

var (
	cborMagic = []byte{0xd9, 0xd9, 0xf7}
	// A decoder's own error may quote the object.
	errMalformed = errors.New("it decrypts, but is not a well-formed object")
)

// decode reads an object in any encoding that kube-apiserver stores.
func decode(data []byte) (*unstructured.Unstructured, error) {
	if isProtobuf, _, _ := builtin().RecognizesData(data); isProtobuf {
		return decodeProtobuf(data)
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

func decodeProtobuf(data []byte) (*unstructured.Unstructured, error) {
	typed, kind, err := builtin().Decode(data, nil, nil)
	if runtime.IsNotRegisteredError(err) {
		return nil, fmt.Errorf("it decrypts, but keyturn cannot print a %s of %s; restore the snapshot to get it", kind.Kind, kind.GroupVersion())
	} else if err != nil {
		return nil, errMalformed
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, errMalformed
	}
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(*kind)
	return object, nil
}
