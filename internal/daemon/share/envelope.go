package share

import (
	"bytes"
	"crypto/hpke"

	"github.com/keyturn-project/keyturn/internal/config"
)

// The cipher suite of format 1. The KEM is a post-quantum hybrid, because etcd's
// backups keep envelopes for years.
var (
	kem  = hpke.MLKEM768X25519()
	kdf  = hpke.HKDFSHA256()
	aead = hpke.AES256GCM()
)

// request asks for the newest generation of one chain. It is good for no other,
// so a replay of it fetches nothing that was made later.
type request struct {
	Generation int64  `json:"generation"`
	Chain      string `json:"chain"`
	PublicKey  []byte `json:"publicKey"`
}

func (r request) isFor(c Chain) bool {
	return r.Generation == c.Newest().Number && r.Chain == c.digest()
}

func (r request) equal(other request) bool {
	return r.Generation == other.Generation && r.Chain == other.Chain && bytes.Equal(r.PublicKey, other.PublicKey)
}

func (r request) info(prefix, recipient string) []byte {
	return frame("keyturn source", prefix, recipient, r.Chain)
}

// envelope answers a request. HPKE's base mode does not say who sealed it: the
// record's MAC does.
type envelope struct {
	From    string  `json:"from"`
	Request request `json:"request"`
	Sealed  []byte  `json:"sealed"`
}

func (e envelope) wellFormed() bool { return len(e.Sealed) > 0 }

func (r request) seal(prefix, sender, recipient string, source []byte) (envelope, error) {
	key, err := kem.NewPublicKey(r.PublicKey)
	if err != nil {
		return envelope{}, err
	}
	sealed, err := hpke.Seal(key, kdf, aead, r.info(prefix, recipient), source)
	return envelope{sender, r, sealed}, err
}

// asking is a request with its private key, which is never stored or used twice.
type asking struct {
	request
	hash string
	key  hpke.PrivateKey
}

func ask(c Chain) (*asking, error) {
	key, err := kem.GenerateKey()
	if err != nil {
		return nil, err
	}
	newest := c.Newest()
	return &asking{request{newest.Number, c.digest(), key.PublicKey().Bytes()}, newest.Hash, key}, nil
}

// open returns the source that was asked for, or a Flaw. a may be nil.
func (a *asking) open(prefix, recipient string, e envelope) ([]byte, error) {
	if a == nil || !a.equal(e.Request) {
		return nil, Stale
	}
	source, err := hpke.Open(a.key, kdf, aead, a.info(prefix, recipient), e.Sealed)
	if err != nil || config.Hash(source) != a.hash {
		return nil, Damaged
	}
	return source, nil
}
