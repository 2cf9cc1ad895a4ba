package config

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
)

// exported is one static key outside any config. It is part of the format of
// sealed records, and is what the stock age command prints for one.
type exported struct {
	Provider  Provider `json:"provider"`
	Name      string   `json:"name"`
	Secret    string   `json:"secret"`
	Resources []string `json:"resources"`
}

// Export returns a static key, secret included, with the resources that it serves.
func (e Entry) Export(resources []string) []byte {
	data, _ := json.Marshal(exported{e.Key.Provider, e.Key.Name, e.secret.reveal(), resources}) // strings always encode
	return append(data, '\n')
}

// Import is the inverse of Export. Anyone may have made the data, so it is held to
// all that a config is, and its errors quote none of it.
func Import(data []byte) (Entry, []string, error) {
	var key exported
	if json.Unmarshal(data, &key) == nil && key.Provider.IsStatic() {
		raw, _ := base64.StdEncoding.DecodeString(key.Secret) // Render refuses what is not base64
		entry := Entry{Key: Key{key.Provider, key.Name, fingerprint(raw)}, secret: hide(key.Secret)}
		if _, err := Render([]Block{{Resources: []string{"secrets"}, Entries: []Entry{entry}}}); err == nil {
			return entry, key.Resources, nil
		}
	}
	return Entry{}, nil, errors.New("it is not a key that an API server could use")
}

// MAC authenticates a message under a key that is derived from a static key's
// secret for one purpose, and so is of no use for any other.
func (e Entry) MAC(purpose string, message []byte) []byte {
	key, _ := hkdf.Key(sha256.New, e.rawSecret(), nil, purpose, sha256.Size) // fails only for a longer key
	mac := hmac.New(sha256.New, key)
	mac.Write(message)
	return mac.Sum(nil)
}
