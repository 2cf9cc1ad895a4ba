package share

import (
	"bytes"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const minSecretSize = 32

// Secret is what the members have in common. It is a closure, so that no fmt
// verb, logger or encoder can reach the bytes.
type Secret struct{ macKey func(recordKind) []byte }

// ReadSecret reads a file that was named by --share-secret.
func ReadSecret(path string) (Secret, error) {
	const hint = "name a file that every control-plane machine holds alike; on kubeadm, /etc/kubernetes/pki/sa.key"
	data, err := config.ReadSmall(path)
	if err != nil {
		return Secret{}, fault.Wrap(err).WithHint(hint)
	}
	secret, err := newSecret(data)
	if err != nil {
		return Secret{}, fault.Errorf("%s: %w", text.Safe(path), err).WithHint(hint)
	}
	return secret, nil
}

// newSecret makes a secret of a file's content. Text is the same secret however
// an editor or a template has ended its lines.
func newSecret(data []byte) (Secret, error) {
	if utf8.Valid(data) {
		data = bytes.TrimPrefix(data, []byte("\ufeff"))
		data = bytes.TrimSpace(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")))
	}
	if len(data) < minSecretSize {
		return Secret{}, fmt.Errorf("the secret has %s, and needs at least %d", text.Count(len(data), "byte"), minSecretSize)
	}
	root, err := hkdf.Extract(sha256.New, data, []byte("keyturn share"))
	if err != nil {
		return Secret{}, err
	}
	return Secret{func(kind recordKind) []byte {
		key, err := hkdf.Expand(sha256.New, root, string(kind), sha256.Size)
		if err != nil {
			panic(err) // only a wrong length fails, and no MAC may be made without a key
		}
		return key
	}}, nil
}

// mac binds a body to the format, the cluster, and the place where it is stored.
func (s Secret) mac(kind recordKind, prefix, name string, body []byte) []byte {
	mac := hmac.New(sha256.New, s.macKey(kind))
	mac.Write(frame(strconv.Itoa(version), prefix, name, string(body)))
	return mac.Sum(nil)
}

// frame puts its length before each field, so that no two lists give the same bytes.
func frame(fields ...string) []byte {
	var framed []byte
	for _, field := range fields {
		framed = binary.BigEndian.AppendUint64(framed, uint64(len(field)))
		framed = append(framed, field...)
	}
	return framed
}
