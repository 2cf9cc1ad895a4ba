package share

import (
	"crypto/hmac"
	"encoding/json"
	"errors"

	"github.com/keyturn-project/keyturn/internal/store/record"
)

// version is the format of every record that this release reads and writes.
const version = 1

// recordKind is a type of record. Each has a MAC key of its own.
type recordKind string

const (
	chainKind    recordKind = "chain"
	memberKind   recordKind = "member"
	envelopeKind recordKind = "envelope"
	stateKind    recordKind = "state" // on disk only
)

func (k recordKind) maxSize() int {
	if k == envelopeKind {
		return 3 << 19 // a source of 1 MiB in base64, and etcd's own limit
	}
	return 1 << 18
}

// Flaw is why a record is ignored. Its value is a metric's label.
type Flaw string

// The flaws.
const (
	Oversized   Flaw = "oversized"
	Damaged     Flaw = "damaged"
	Newer       Flaw = "newer"
	Unauthentic Flaw = "unauthentic"
	Stale       Flaw = "stale"
)

// Flaws lists every flaw.
var Flaws = []Flaw{Oversized, Damaged, Newer, Unauthentic, Stale}

// Error completes a sentence whose subject is the record.
func (f Flaw) Error() string {
	switch f {
	case Oversized:
		return "is too large"
	case Newer:
		return "has a format that only a newer keyturn knows"
	case Unauthentic:
		return "was made with another --share-secret, or is forged"
	case Stale:
		return "is out of date, as after a restore or a replay"
	default:
		return "is damaged"
	}
}

// signed is the stored form of every record.
type signed struct {
	Version int             `json:"version"`
	Body    json.RawMessage `json:"body"`
	MAC     []byte          `json:"mac"`
}

var signedFormat = record.Format[signed]{Version: version}

// Signer authenticates the records of one cluster.
type Signer struct {
	// Prefix is the API server's, in etcd.
	Prefix string
	// Secrets has at least one. The first signs, and any is accepted.
	Secrets []Secret
}

// sign returns the stored form of a record. name is the member that it is from
// or for, if any.
func sign[T any](s Signer, kind recordKind, name string, v T) ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	data, err := signedFormat.Encode(signed{version, body, s.Secrets[0].mac(kind, s.Prefix, name, body)}, nil)
	if len(data) > kind.maxSize() {
		return nil, errors.New("the " + string(kind) + " record would be too large for the other members to read")
	}
	return data, err
}

// verify returns a record, and the index of the secret that signed it. Its error
// is a Flaw. The body is not decoded until its MAC has been checked.
func verify[T interface{ wellFormed() bool }](s Signer, kind recordKind, name string, data []byte) (v T, secret int, err error) {
	var none T
	if len(data) > kind.maxSize() {
		return none, 0, Oversized
	}
	outer, err := signedFormat.Decode(data)
	if errors.Is(err, record.ErrNewer) {
		return none, 0, Newer
	} else if err != nil {
		return none, 0, Damaged
	}
	for i, secret := range s.Secrets {
		if !hmac.Equal(outer.MAC, secret.mac(kind, s.Prefix, name, outer.Body)) {
			continue
		}
		if json.Unmarshal(outer.Body, &v) != nil || !v.wellFormed() {
			return none, 0, Damaged
		}
		return v, i, nil
	}
	return none, 0, Unauthentic
}
