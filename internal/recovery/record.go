package recovery

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

const (
	// Records starts the name of every sealed record. The format's version follows, so
	// that releases with different formats never overwrite each other's.
	Records = "sealed/"

	version    = 1
	macPurpose = "keyturn sealed key v1"
	// maxRecord is far above what keyturn writes, as it lists at most maxResources.
	maxRecord    = 64 << 10
	maxResources = 64
)

// sealedKey is one key, sealed to one recipient. As JSON it is the stored format.
type sealedKey struct {
	Version int `json:"version"`
	// Key, Resources and Recipient say what is inside, to those who cannot open it.
	Key       config.Key `json:"key"`
	Resources []string   `json:"resources"`
	Recipient string     `json:"recipient"`
	// Sealed is an age file that holds config.Entry.Export.
	Sealed []byte `json:"sealed"`
	// MAC covers all the above, under the secret that is inside.
	MAC []byte `json:"mac,omitempty"`
}

// RecordsOf starts the names of all the records of a secret, whatever its key is called.
func RecordsOf(fingerprint string) string {
	return fmt.Sprintf("%sv%d/%s/", Records, version, fingerprint)
}

func recordName(key config.Key, recipient string) string {
	sum := sha256.Sum256([]byte(key.String() + "\x00" + recipient))
	return fmt.Sprintf("%s%x", RecordsOf(key.Fingerprint), sum[:12])
}

func (r sealedKey) mac(e config.Entry) []byte {
	r.MAC = nil
	covered, _ := json.Marshal(r) // strings and bytes always encode
	return e.MAC(macPurpose, covered)
}

// isSound reports whether a holder of e made the record, and nothing in it has changed.
func (r sealedKey) isSound(e config.Entry) bool { return r.Key == e.Key && hmac.Equal(r.MAC, r.mac(e)) }

func seal(e config.Entry, resources []string, to Recipient) ([]byte, error) {
	if len(resources) > maxResources {
		resources = []string{config.Everything}
	}
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, to.key)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(e.Export(resources))
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	r := sealedKey{Version: version, Key: e.Key, Resources: resources, Recipient: to.Fingerprint, Sealed: sealed.Bytes()}
	r.MAC = r.mac(e)
	data, err := sealedFormat.Encode(r, nil)
	if len(data) > maxRecord {
		return nil, errors.New("its name is too long for a sealed record")
	}
	return data, err
}

var sealedFormat = record.Format[sealedKey]{Version: version}

func parseRecord(data []byte) (sealedKey, error) {
	if len(data) > maxRecord {
		return sealedKey{}, record.ErrDamaged
	}
	return sealedFormat.Decode(data)
}

// open returns the key inside a record, or an *age.NoIdentityMatchError, or record.ErrDamaged.
func (r sealedKey) open(identities []age.Identity) (Key, error) {
	inside, err := age.Decrypt(bytes.NewReader(r.Sealed), identities...)
	if _, other := errors.AsType[*age.NoIdentityMatchError](err); other {
		return Key{}, err
	} else if err != nil {
		return Key{}, record.ErrDamaged
	}
	data, err := io.ReadAll(inside) // no longer than the record
	if err != nil {
		return Key{}, record.ErrDamaged
	}
	entry, resources, err := config.Import(data)
	if err != nil || !r.isSound(entry) {
		return Key{}, record.ErrDamaged
	}
	return Key{entry, resources}, nil
}

// Key is a static key, and the patterns of the resources that it has served.
type Key struct {
	config.Entry
	Resources []string
}

// Opened is what a private key makes of some records.
type Opened struct {
	// Keys are candidates for reading, and nothing more. See the package's doc.
	Keys []Key
	// Records counts all, Others those for other recipients, Damaged those that are
	// damaged, forged or oversized, and Newer those of a later release.
	Records, Others, Damaged, Newer int
	// Recipients are the fingerprints that the Others name. Anyone may have written them.
	Recipients []string
}

// Add opens a record. One that does not open is only counted.
func (o *Opened) Add(data []byte, identities []age.Identity) {
	o.Records++
	r, err := parseRecord(data)
	var key Key
	if err == nil {
		key, err = r.open(identities)
	}
	switch {
	case errors.Is(err, record.ErrNewer):
		o.Newer++
	case errors.Is(err, record.ErrDamaged):
		o.Damaged++
	case err != nil:
		o.Others++
		if len(o.Recipients) < maxRecipients && !slices.Contains(o.Recipients, r.Recipient) {
			o.Recipients = append(o.Recipients, r.Recipient)
		}
	case !slices.ContainsFunc(o.Keys, func(k Key) bool { return k.Key == key.Key }):
		o.Keys = append(o.Keys, key)
	}
}
