package scan

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
)

type usageJSON struct {
	Resource   string `json:"resource"`
	Key        string `json:"key"`
	KeyID      string `json:"keyID,omitempty"`
	Objects    int64  `json:"objects"`
	Unreadable int64  `json:"unreadable"`
	Bytes      int64  `json:"bytes"`
	Corrupt    int64  `json:"corrupt,omitempty"`
}

// MarshalJSON writes the key as users see it, "aescbc/key1".
func (u Usage) MarshalJSON() ([]byte, error) {
	return json.Marshal(usageJSON{u.Resource, u.Key.String(), u.KeyID, u.Objects, u.Unreadable, u.Bytes, u.Corrupt})
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (u *Usage) UnmarshalJSON(data []byte) error {
	var j usageJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*u = Usage{j.Resource, parseKey(j.Key), j.KeyID, j.Objects, j.Unreadable, j.Bytes, j.Corrupt}
	return nil
}

type objectJSON struct {
	Path      string `json:"path"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Key       string `json:"key"`
	KeyID     string `json:"keyID,omitempty"`
	Size      int    `json:"size"`
	Error     string `json:"error,omitempty"`
	Corrupt   bool   `json:"corrupt,omitempty"`
}

// MarshalJSON writes the key and the error as text.
func (o Object) MarshalJSON() ([]byte, error) {
	j := objectJSON{o.Path, o.Resource, o.Namespace, o.Name, o.Key.String(), o.KeyID, o.Size, "", o.Corrupt}
	if o.Err != nil {
		j.Error = o.Err.Error()
	}
	return json.Marshal(j)
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (o *Object) UnmarshalJSON(data []byte) error {
	var j objectJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*o = Object{j.Path, j.Resource, j.Namespace, j.Name, parseKey(j.Key), j.KeyID, j.Size, 0, nil, j.Corrupt}
	if j.Error != "" {
		o.Err = errors.New(j.Error)
	}
	return nil
}

func parseKey(s string) config.Key {
	provider, name, _ := strings.Cut(s, "/")
	return config.Key{Provider: config.Provider(provider), Name: name}
}
