package keysearch

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func toBase64[T string | []byte](data T) string {
	return base64.StdEncoding.EncodeToString([]byte(data))
}

func TestKeysInsideOtherFiles(t *testing.T) {
	file, secret := aescbc("k"), fx.Secret("k")
	parsed, err := config.Parse([]byte(file))
	fx.Must(t, err)
	indented := "    " + strings.ReplaceAll(file, "\n", "\n    ")
	quoted, err := json.Marshal(file)
	fx.Must(t, err)
	encoded := toBase64(file)
	for name, c := range map[string]struct {
		content, place string
		bare           bool
	}{
		"a Secret's manifest":  {"kind: Secret\ndata:\n  encryption-config: " + encoded, ", line 3", false},
		"a block of text":      {"files:\n- content: |\n" + indented, ", line 2", false},
		"a nested mapping":     {"vars:\n  encryption:\n" + indented, ", line 3", false},
		"a second document":    {"kind: Other\n---\n" + file, ", line 3", false},
		"a JSON string":        {`{"value": ` + string(quoted) + `}`, ", line 1", false},
		"wrapped base64":       {encoded[:76] + "\r\n" + encoded[76:], "", false},
		"cloud-init's gz+b64":  {"content: " + toBase64(fx.Gzip(t, []byte(file))), ", line 1", false},
		"Ignition's data URL":  {`{"source": "data:;base64,` + encoded + `"}`, ", line 1", false},
		"a tar.gz":             {string(fx.Gzip(t, fx.Tar(t, map[string][]byte{"etc/enc.yaml": []byte(file)}))), "/etc/enc.yaml", false},
		"Talos":                {"version: v1alpha1\ncluster:\n  secretboxEncryptionSecret: " + secret, ", line 3", true},
		"Talos, from Windows":  {utf16("cluster:\r\n  secretboxEncryptionSecret: " + secret), ", line 2", true},
		"a secret in a Secret": {"data:\n  key: " + toBase64(secret+"\n"), ", line 2", true},
		"after a deep nest":    {strings.Repeat("{kind: EncryptionConfiguration, a: ", 2000) + "b" + strings.Repeat("}", 2000) + "\n---\nb: " + encoded, ", line 3", false},
		"a script":             {"#!/bin/sh\n\texport KEY=" + secret + "\n", ", line 2", true},
		"a commented-out key":  {aescbc("other") + "# secret: " + secret, ", line 10", true},
	} {
		var found Found
		path := write(t, t.TempDir()+"/file", c.content, 1)
		fx.Must(t, found.AddPaths(t.Context(), path))
		all := slices.Concat(found.Files, found.Secrets)
		i := slices.IndexFunc(all, func(f *config.File) bool {
			return f.Shape().WriteKey("secrets").Fingerprint == parsed.Shape().WriteKey("secrets").Fingerprint
		})
		if i < 0 || len(found.Skipped) > 0 || found.Place(all[i].Hash()) != (Place{Path: path + c.place, Bare: c.bare}) {
			t.Errorf("%s: found it at %d of %v, and skipped %v", name, i, found.places, found.Skipped)
		}
	}
}

func TestPrivateKeys(t *testing.T) {
	const passphrase = "open sesame"
	ageKey, err := age.GenerateHybridIdentity()
	fx.Must(t, err)
	public, private, err := ed25519.GenerateKey(rand.Reader)
	fx.Must(t, err)
	sshPublic, err := ssh.NewPublicKey(public)
	fx.Must(t, err)
	sshRecipient, err := agessh.NewEd25519Recipient(sshPublic) //nolint:staticcheck // users have such keys
	fx.Must(t, err)
	toPEM := func(block *pem.Block, err error) string {
		fx.Must(t, err)
		return string(pem.EncodeToMemory(block))
	}
	locker, err := age.NewScryptRecipient(passphrase)
	fx.Must(t, err)
	locker.SetWorkFactor(2)
	ageFile, sshFile := "# created: today\n"+ageKey.String()+"\n", toPEM(ssh.MarshalPrivateKey(private, ""))
	lockedAge := string(fx.Seal(t, []byte(ageFile), locker))
	lockedSSH := toPEM(ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte(passphrase)))
	answer := func(s string) func(string) ([]byte, error) {
		return func(string) ([]byte, error) { return []byte(s), nil }
	}

	for content, recipient := range map[string]age.Recipient{
		ageFile: ageKey.Recipient(), lockedAge: ageKey.Recipient(), utf16(strings.ReplaceAll(ageFile, "\n", " \r\n")): ageKey.Recipient(),
		sshFile: sshRecipient, lockedSSH: sshRecipient, "\ufeff" + strings.ReplaceAll(sshFile, "\n", "\r\n"): sshRecipient,
	} {
		dir := t.TempDir()
		key, sealed := write(t, dir+"/key", content, 1), write(t, dir+"/sealed", string(fx.Seal(t, []byte(aescbc("k")), recipient)), 1)
		found := Found{Passphrase: answer(passphrase)}
		fx.Must(t, found.AddPaths(t.Context(), dir))
		fx.Equal(t, "private keys taken from a folder", len(found.Identities)+len(found.Files), 0)
		fx.Must(t, found.AddPaths(t.Context(), sealed, key))
		fx.Equal(t, "private keys", len(found.Identities), 1)
		fx.Equal(t, "the sealed config", writeKeys(&found), "k")
	}

	for _, key := range []string{ageFile, sshFile} { // as from --keys-from "$KEY"
		fx.Equal(t, "the error for a key in place of its file", fault.Message(new(Found).AddPaths(t.Context(), key)), "the value must name a file, and looks like a private key")
	}

	curve, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	fx.Must(t, err)
	for content, want := range map[string]string{
		ageFile[:60]: "cut short", sshFile[:200]: "damaged", lockedAge: "passphrase is wrong", lockedSSH: "passphrase is wrong",
		toPEM(ssh.MarshalPrivateKey(curve, "")): "neither Ed25519 nor RSA", "AGE-PLUGIN-YUBIKEY-1QQQQ": "needs an age plugin",
		ageKey.Recipient().String(): "public key", string(ssh.MarshalAuthorizedKey(sshPublic)): "public key",
	} {
		found := Found{Passphrase: answer("wrong")}
		said := fmt.Sprint(found.AddPaths(t.Context(), write(t, t.TempDir()+"/key", content, 1)))
		said += fmt.Sprint(found.Skipped)
		fx.Contains(t, said, "/key: ", want)
		for i := 0; i+12 <= len(content); i++ {
			fx.Equal(t, "the file is quoted in "+said, strings.Contains(said, content[i:i+12]), false)
		}
	}
}
