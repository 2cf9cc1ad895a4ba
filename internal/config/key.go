package config

// Provider is a kind of reader.
type Provider string

// The providers that kube-apiserver has.
const (
	AESCBC    Provider = "aescbc"
	AESGCM    Provider = "aesgcm"
	Secretbox Provider = "secretbox"
	KMSv1     Provider = "kms-v1"
	KMSv2     Provider = "kms-v2"
	Identity  Provider = "identity"
)

// IsStatic reports whether the provider's secret is written in the file.
func (p Provider) IsStatic() bool { return p == AESCBC || p == AESGCM || p == Secretbox }

// IsKMS reports whether the provider's secret lives in a KMS plugin.
func (p Provider) IsKMS() bool { return p == KMSv1 || p == KMSv2 }

// Key names one reader. It holds no secret, so it may be logged and stored in
// etcd. Its JSON form is part of the state and ledger formats.
type Key struct {
	Provider Provider `json:"provider"`
	Name     string   `json:"name,omitempty"`
	// Fingerprint tells apart keys of one name. It is derived from the secret,
	// or for a KMS from the endpoint, and is empty for identity and for a key
	// known only from a stored object's prefix.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Plaintext is the key of objects that are stored unencrypted.
var Plaintext = Key{Provider: Identity}

// String returns the key as users see it: "aescbc/key1" or "identity".
func (k Key) String() string {
	if k.Provider == Identity {
		return string(Identity)
	}
	return string(k.Provider) + "/" + k.Name
}

// Named returns as much of the key as a stored object's prefix shows.
func (k Key) Named() Key { return Key{Provider: k.Provider, Name: k.Name} }
