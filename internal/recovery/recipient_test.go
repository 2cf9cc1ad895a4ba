package recovery

import (
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/plugin"
	"filippo.io/age/tag"
	"golang.org/x/crypto/ssh"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func sshLine[K ed25519.PublicKey | *rsa.PublicKey | *ecdsa.PublicKey](key K) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(key))))) + " ops@laptop"
}

// pair is a recovery key.
type pair struct {
	Recipient
	private age.Identity
}

func newPair() pair {
	private := must(age.GenerateHybridIdentity())
	return pair{must(parseRecipient(private.Recipient().String())), private}
}

//nolint:staticcheck // operators have keys that are not post-quantum
func TestEachKindOfKeySealsAndOpens(t *testing.T) {
	hybrid, classic := must(age.GenerateHybridIdentity()), must(age.GenerateX25519Identity())
	edPublic, edPrivate, err := ed25519.GenerateKey(nil)
	fx.Must(t, err)
	rsaPrivate := must(rsa.GenerateKey(rand.Reader, 2048))
	key := KeysOf(parse(t, "a"))[0]
	for line, private := range map[string]age.Identity{
		hybrid.Recipient().String():    hybrid,
		classic.Recipient().String():   classic,
		sshLine(edPublic):              must(agessh.NewEd25519Identity(edPrivate)),
		sshLine(&rsaPrivate.PublicKey): must(agessh.NewRSAIdentity(rsaPrivate)),
	} {
		clean, err := ReadChoice([]string{testenv.WriteFile(t, "key.pub", line+"\n")})
		fx.Must(t, err)
		for name, saved := range map[string]string{
			"no final newline": line, "Notepad": "\xef\xbb\xbf" + line + "\r\n\r\n", "comments": "# ops\n\n  " + line + " \t\n", "twice": line + "\n" + line,
			"PowerShell": "\xff\xfe" + strings.Join(strings.Split(line+"\r\n", ""), "\x00") + "\x00",
		} {
			choice, err := ReadChoice([]string{testenv.WriteFile(t, "key.pub", saved)})
			fx.Must(t, err)
			fx.Same(t, name, choice.Fingerprints(), clean.Fingerprints())
		}
		var opened Opened
		opened.Add(must(seal(key.Entry, key.Resources, clean.Recipients[0])), []age.Identity{private})
		fx.Equal(t, "keys opened for "+line[:10], fmt.Sprint(names(opened.Keys)), "[aescbc/a]")
	}

	point := must(ecdh.P256().GenerateKey(rand.Reader)).PublicKey().Bytes()
	compressed := append([]byte{2 + point[64]&1}, point[1:33]...)
	hardware, err := ParseRecipients(must(tag.NewClassicRecipient(compressed)).String())
	fx.Must(t, err)
	_, err = seal(key.Entry, key.Resources, hardware[0])
	fx.Must(t, err)
}

//nolint:staticcheck // as above
func TestABadRecoveryKeyIsRefusedUnseen(t *testing.T) {
	private := must(age.GenerateHybridIdentity())
	public := private.Recipient().String()
	_, edPrivate, err := ed25519.GenerateKey(nil)
	fx.Must(t, err)
	for want, content := range map[string]string{
		"this is a private key":   "# public key: " + public + "\n" + private.String() + "\n",
		"must stay off":           string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(edPrivate, "")))),
		"there is no public key":  "# nothing\n",
		"line 2 is an age public": public + "\n" + public[:len(public)-9],
		"line 1 is not an age":    fx.Secret("a"),
		"can sign and cannot":     sshLine(&must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).PublicKey),
		"under 2048 bits":         sshLine(&must(rsa.GenerateKey(rand.Reader, 1024)).PublicKey),
		"needs an age plugin":     plugin.EncodeRecipient("yubikey", make([]byte, 33)),
		"larger than":             strings.Repeat(public+"\n", 600),
	} {
		_, err := ReadChoice([]string{testenv.WriteFile(t, "key", content)})
		fx.Contains(t, fmt.Sprint(err), want)
		for word := range strings.FieldsSeq(content) {
			if len(word) > 24 && strings.Contains(err.Error(), word[8:24]) {
				t.Errorf("the error for %q shows the file: %v", want, err)
			}
		}
	}
	_, err = ReadChoice([]string{private.String()})
	fx.Contains(t, fmt.Sprint(err), "must name a file")
	fx.Equal(t, "the error shows the value", strings.Contains(err.Error(), private.String()[20:40]), false)
	_, err = ReadChoice([]string{None, "key.pub"})
	fx.Contains(t, fmt.Sprint(err), "beside a file")
}

func TestGenerateNeverOverwrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "recovery")
	made, err := Generate(path)
	fx.Must(t, err)
	fx.Equal(t, "mode of the private key", must(os.Stat(path)).Mode().Perm(), 0o600)
	private := must(os.ReadFile(path))
	identities := must(age.ParseIdentities(strings.NewReader(string(private))))
	fx.Equal(t, "public half", identities[0].(*age.HybridIdentity).Recipient().String(), made.String())
	fx.Same(t, "fingerprint of the file", must(ReadChoice([]string{path + ".pub"})).Fingerprints(), []string{made.Fingerprint})

	for _, other := range []string{"", ".pub"} {
		path := filepath.Join(t.TempDir(), "recovery")
		fx.Must(t, os.WriteFile(path+other, private, 0o600))
		_, err = Generate(path)
		fx.Equal(t, "refused for the file that exists", errors.Is(err, fs.ErrExist), true)
		fx.Equal(t, "files", len(must(os.ReadDir(filepath.Dir(path)))), 1)
		fx.Equal(t, "the file", string(must(os.ReadFile(path+other))), string(private))
	}
}
