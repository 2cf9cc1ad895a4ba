package recovery

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	sealing "github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

func parse(t *testing.T, source string) *config.File {
	t.Helper()
	f, err := config.Parse([]byte(source))
	fx.Must(t, err)
	return f
}

// newRecoveryKey returns the private key's path. The public key is beside it.
func newRecoveryKey(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "recovery.key")
	keyturn(t, 0, "recovery-key", path)
	return path
}

// seal does what a daemon does with a source's keys, and what anyone can who knows the public key.
func seal(t *testing.T, client *etcd.Client, public, source string) {
	t.Helper()
	choice, err := sealing.ReadChoice([]string{public})
	fx.Must(t, err)
	store, err := ledger.NewStore(client)
	fx.Must(t, err)
	_, err = sealing.Sealer{Recipients: choice.Recipients, Etcds: store.Places()}.Seal(t.Context(), sealing.KeysOf(parse(t, source)))
	fx.Must(t, err)
}

// namesake returns a source whose key has this name, and the secret that the fixtures give another.
func namesake(name, other string) string {
	return strings.Replace(fx.File(fx.Static("aescbc", name)), fx.Secret(name), fx.Secret(other), 1)
}

func TestThePrivateKeyOpensSealedRecords(t *testing.T) {
	t.Parallel()
	old, current := fx.File(fx.Static("aescbc", "old")), fx.File(fx.Static("secretbox", "new"), fx.Static("aescbc", "old"))
	path := testenv.WriteFile(t, "config.yaml", old)
	api := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: path})
	fx.Must(t, api.PutSecret("default", "before", "hunter2"))
	fx.Must(t, os.WriteFile(path, []byte(current), 0o600))
	api.Restart()
	fx.Must(t, api.PutSecret("default", "after", "hunter2"))
	api.Kill()
	e, private := api.Etcd, newRecoveryKey(t)
	withKey := "--keys-from=" + private
	unsealed := snapshot(t, e)

	// Forgeries under the real key's name sort on both sides of its record.
	for i := range 20 {
		seal(t, e.Dial(), private+".pub", namesake("old", fmt.Sprint("forged", i)))
	}
	seal(t, e.Dial(), private+".pub", current)
	e.Put(sealedRecords+"v1/cut", []byte(`{"version": 1, "sea`))
	e.Put(sealedRecords+"v1/huge", bytes.Repeat([]byte(" "), 100_000))
	e.Put(sealedRecords+"v2/next", []byte(`{"version": 2}`))
	sealed := snapshot(t, e)

	stdout, stderr := keyturn(t, 0, "scan", "--snapshot", sealed, withKey)
	fx.Contains(t, stdout, "The keys found read everything", "aescbc/old", "secretbox/new")
	fx.Contains(t, stderr, "opened 22 keys", "skipped 2 damaged or forged records", "only a later keyturn opens")
	stdout, stderr = keyturn(t, 0, "extract", "secrets/default", "--snapshot", sealed, withKey)
	fx.Equal(t, "Secrets printed", strings.Count(stdout, "value: aHVudGVyMg=="), 2)
	fx.Contains(t, stderr, "aescbc/old from a sealed record in "+sealed)

	stdout, stderr = keyturn(t, 1, "scan", "--snapshot", unsealed, withKey)
	fx.Contains(t, stdout+stderr, "There are no sealed records in "+unsealed, "an earlier or a later snapshot")
	keyturn(t, 0, "scan", "--snapshot", unsealed, "--keys-from", sealed, withKey)
	_, stderr = keyturn(t, 3, "scan", "--snapshot", unsealed, "--keys-from", sealed)
	fx.Contains(t, stderr, "name the private recovery key too")
	_, stderr = keyturn(t, 1, "scan", "--snapshot", sealed, "--keys-from", newRecoveryKey(t))
	fx.Contains(t, stderr, "this is not the recovery key of "+sealed, "22 sealed records for SHA256:")

	// A forger who can store an object too does not displace the real key.
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "real.yaml", old), Count: 2, Size: 16})
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "forged.yaml", namesake("old", "forged0")), Count: 1, Size: 16})
	m := rig.NewMachine(t, "cp1")
	planted := []string{"--snapshot", snapshot(t, e), withKey, "--recovery-key", private + ".pub"}
	fx.Contains(t, rebuild(m, 1, planted...), "1 object (secrets) under a second secret named aescbc/old")
	rebuild(m, 0, append(planted, "--allow-unreadable")...)
	fx.Contains(t, m.SourceText(), fx.Secret("old"))
	fx.Equal(t, "whether the source has the forged key", strings.Contains(m.SourceText(), fx.Secret("forged0")), false)

	// A restore as the manual has it leaves a record that is no object's, and no damage either.
	e.Restore(sealed, "--bump-revision=1000000000", "--mark-compacted")
	keyturn(t, 0, "scan", "--snapshot", snapshot(t, e), withKey)

	// In a live cluster, an overriding etcd's records count as much as the main one's.
	stdout, _ = keyturn(t, 1, append(e.Flags(), "scan", withKey, "--config", testenv.WriteFile(t, "old.yaml", old))...)
	fx.Contains(t, stdout, "A sealed record in etcd reads 1 of them with its key secretbox/new")
	e.DeletePrefix(sealedRecords)
	events := testenv.StartEtcd(t, testenv.EtcdOptions{})
	seal(t, events.Dial(), private+".pub", current)
	keyturn(t, 1, append(e.Flags(), "scan", withKey)...)
	keyturn(t, 0, append(e.Flags(), "scan", withKey, "--etcd-servers-overrides=/events#"+events.Endpoints[0])...)
}
