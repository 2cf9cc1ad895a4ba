package keysearch

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rsa"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"github.com/keyturn-project/keyturn/internal/config"
)

// tidy undoes what an editor or a password manager may have done to a key file.
func tidy(data []byte) []byte {
	var tidied []byte
	for line := range bytes.Lines([]byte(strings.ReplaceAll(config.Text(data), "\r", "\n"))) {
		if line := bytes.TrimSpace(line); len(line) > 0 {
			tidied = append(append(tidied, line...), '\n')
		}
	}
	return tidied
}

func isPrivateKey(data []byte) bool {
	return regexp.MustCompile(`\A(#.*\n)*(AGE-SECRET-KEY-|AGE-PLUGIN-|-----BEGIN [A-Z ]*PRIVATE KEY-----)`).Match(tidy(data))
}

func isPublicKey(data []byte) bool {
	return regexp.MustCompile(`\A(#.*\n)*(age1|ssh-)`).Match(tidy(data))
}

// addIdentities gives errors of its own, because a parser's may quote the file.
func (f *Found) addIdentities(path string, data []byte) error {
	data = tidy(data)
	if bytes.Contains(data, []byte("AGE-PLUGIN-")) {
		return fmt.Errorf(`%s: this key needs an age plugin, which keyturn does not run; open the file with "age --decrypt", and pipe it in`, path)
	}
	if !bytes.Contains(data, []byte("-----BEGIN")) {
		identities, err := age.ParseIdentities(bytes.NewReader(data))
		if err != nil {
			return fmt.Errorf("%s: this age key is cut short or mistyped, or the file has a line that is no key and no comment", path)
		}
		f.Identities = append(f.Identities, identities...)
		return nil
	}
	identity, err := f.sshIdentity(path, data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	f.Identities = append(f.Identities, identity)
	return nil
}

func (f *Found) sshIdentity(path string, data []byte) (age.Identity, error) {
	key, err := ssh.ParseRawPrivateKey(data)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		passphrase, err := f.askPassphrase(path)
		if err != nil {
			return nil, err
		}
		key, err = ssh.ParseRawPrivateKeyWithPassphrase(data, passphrase)
		if err != nil {
			return nil, errWrongPassphrase
		}
	}
	switch key := key.(type) {
	case *ed25519.PrivateKey:
		return agessh.NewEd25519Identity(*key)
	case ed25519.PrivateKey:
		return agessh.NewEd25519Identity(key)
	case *rsa.PrivateKey:
		return agessh.NewRSAIdentity(key)
	}
	return nil, errors.New("this private key is damaged, or is neither Ed25519 nor RSA, the two kinds of SSH key that age works with")
}

var errWrongPassphrase = errors.New("the passphrase is wrong")

func (f *Found) askPassphrase(path string) ([]byte, error) {
	if f.Passphrase == nil {
		return nil, errors.New("it has a passphrase")
	}
	return f.Passphrase(path)
}

// passphraseIdentity opens a file from "age --passphrase", and asks only for such a file.
type passphraseIdentity struct {
	found *Found
	path  string
}

func (p passphraseIdentity) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) != 1 || stanzas[0].Type != "scrypt" {
		return nil, age.ErrIncorrectIdentity
	}
	passphrase, err := p.found.askPassphrase(p.path)
	if err != nil {
		return nil, err
	}
	identity, err := age.NewScryptIdentity(string(passphrase))
	if err != nil {
		return nil, errWrongPassphrase
	}
	fileKey, err := identity.Unwrap(stanzas)
	if errors.Is(err, age.ErrIncorrectIdentity) {
		return nil, errWrongPassphrase
	}
	return fileKey, err
}
