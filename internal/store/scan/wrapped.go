package scan

import (
	"bytes"
	"encoding/binary"

	"google.golang.org/protobuf/proto"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
)

// Wrapped is the seed (KMS v2) or data key (v1) of one stored object, as its
// plugin sealed it. A plugin that cannot decrypt it has lost a key that is in use.
type Wrapped struct {
	// Key is the provider, without a fingerprint.
	Key config.Key
	// Sealed has the key ID, for KMS v2.
	Sealed kmsclient.Sealed
	// Unreadable is set if the scan decrypted, and could read no object under
	// this provider and key ID.
	Unreadable bool
	// Revision is when the object was last written. The oldest object is chosen.
	Revision int64
}

// wrappedIn returns a copy of the wrapped key in the envelope of a KMS provider.
func wrappedIn(provider config.Provider, body []byte) (kmsclient.Sealed, bool) {
	if provider == config.KMSv1 {
		key, _, ok := splitV1(body)
		return kmsclient.Sealed{Ciphertext: bytes.Clone(key)}, ok
	}
	envelope, ok := parseV2(body)
	return sealedSeed(envelope), ok
}

// splitV1 reads a KMS v1 envelope: a 16-bit length, the wrapped key, the data.
func splitV1(body []byte) (key, data []byte, ok bool) {
	if len(body) < 2 {
		return nil, nil, false
	}
	size, rest := int(binary.BigEndian.Uint16(body)), body[2:]
	if size > len(rest) {
		return nil, nil, false
	}
	return rest[:size], rest[size:], true
}

func parseV2(body []byte) (*kmstypes.EncryptedObject, bool) {
	envelope := &kmstypes.EncryptedObject{}
	return envelope, proto.Unmarshal(body, envelope) == nil && kmsv2.ValidateEncryptedObject(envelope) == nil
}

func sealedSeed(envelope *kmstypes.EncryptedObject) kmsclient.Sealed {
	return kmsclient.Sealed{Ciphertext: envelope.EncryptedDEKSource, KeyID: envelope.KeyID, Annotations: envelope.Annotations}
}
