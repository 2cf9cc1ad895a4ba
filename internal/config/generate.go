package config

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
)

// keySize is the one size that all three static providers take.
const keySize = 32

// DefaultProvider is the static provider for a new config. Of the three, only
// secretbox is both authenticated and safe for any number of writes: aescbc can
// "decrypt" with a wrong key and return garbage, and aesgcm's random 96-bit
// nonces call for a new key every 200,000 writes.
const DefaultProvider = Secretbox

// Generate returns a config that encrypts resources with a fresh key, and
// still reads what was stored in plaintext.
func Generate(p Provider, resources []string) (*File, error) {
	if err := checkStatic(p); err != nil {
		return nil, err
	}
	f, err := Render([]Block{{Resources: resources, Entries: []Entry{freshEntry(p, "key1"), {Key: Plaintext}}}})
	if err != nil {
		return nil, err
	}
	if err := f.Hazards(); err != nil {
		return nil, withoutLine(err)
	}
	return f, nil
}

// IdentityOnly returns a config with no key, to stand in where there is none.
func IdentityOnly() *File {
	f, _ := Render([]Block{{Resources: []string{"secrets"}, Entries: []Entry{{Key: Plaintext}}}}) // this one is valid
	return f
}

func checkStatic(p Provider) error {
	if p.IsStatic() {
		return nil
	}
	return &Error{Cause: fmt.Sprintf("cannot generate a key for provider %q", p), Hint: "choose aescbc, aesgcm or secretbox"}
}

func freshEntry(p Provider, name string) Entry {
	raw := make([]byte, keySize)
	_, _ = rand.Read(raw) // never fails
	return Entry{Key: Key{p, name, fingerprint(raw)}, secret: hide(base64.StdEncoding.EncodeToString(raw))}
}
