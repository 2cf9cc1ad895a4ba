//go:build machines

package machines

import (
	"crypto/ed25519"
	"encoding/pem"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// recoveryPub is the README's name for the operator's public key. Every machine has it in root's home.
const recoveryPub = "id_ed25519.pub"

var operatorsKey = sync.OnceValues(func() (ed25519.PrivateKey, error) {
	_, key, err := ed25519.GenerateKey(nil)
	return key, err
})

// operatorsSSHKey returns both halves of the recovery key, as ssh-keygen writes them.
func operatorsSSHKey(t *testing.T) (private, public string) {
	key, err := operatorsKey()
	fx.Must(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	fx.Must(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	fx.Must(t, err)
	return string(pem.EncodeToMemory(block)), string(ssh.MarshalAuthorizedKey(signer.PublicKey()))
}
