package sharing

import (
	"bytes"
	"context"
	"crypto/hpke"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/test/rig"
)

// disk is the content of regular files, by their paths below some directory.
type disk map[string][]byte

func readDisk(t *testing.T, dir string) disk {
	d := disk{}
	fx.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if d[path], err = os.ReadFile(filepath.Join(dir, path)); os.IsNotExist(err) {
			return nil // a temporary file
		}
		return err
	}))
	return d
}

// copyDisk takes the source, the published file, the state directory and the secret.
func copyDisk(t *testing.T, m *rig.Machine, secretFile string) disk {
	d := readDisk(t, filepath.Dir(m.Source))
	secret, err := os.ReadFile(secretFile)
	fx.Must(t, err)
	d["sa.key"] = secret
	return d
}

// spellings returns how data looks in hexadecimal, and anywhere inside longer base64.
func spellings(data []byte) [][]byte {
	all := [][]byte{data, hex.AppendEncode(nil, data), bytes.ToUpper(hex.AppendEncode(nil, data))}
	for skip := range 3 {
		whole := data[skip : skip+(len(data)-skip)/3*3]
		all = append(all, base64.StdEncoding.AppendEncode(nil, whole), base64.URLEncoding.AppendEncode(nil, whole))
	}
	return all
}

var secretField = regexp.MustCompile(`secret: "?([A-Za-z0-9+/=]+)`)

// holdsKey looks for a key, as a config writes it, under up to two more encodings.
func (d disk) holdsKey(t *testing.T, secret string) bool {
	raw, err := base64.StdEncoding.DecodeString(secret)
	fx.Must(t, err)
	needles := spellings(raw)
	for _, once := range spellings([]byte(secret)) {
		needles = append(needles, spellings(once)...)
	}
	for _, data := range d {
		data = bytes.TrimRight(data, "\x00") // most of a write-ahead log
		if slices.ContainsFunc(needles, func(needle []byte) bool { return bytes.Contains(data, needle) }) {
			return true
		}
	}
	return false
}

// noKeyInEtcd searches the database and the write-ahead log for each key of source.
func noKeyInEtcd(t *testing.T, etcd *testenv.Etcd, source string) {
	secrets := secretField.FindAllStringSubmatch(source, -1)
	fx.Equal(t, "whether the source has keys", len(secrets) > 0, true)
	etcd.Put("/control", base64.StdEncoding.AppendEncode(nil, []byte(aescbc("control"))))
	files := readDisk(t, etcd.Members[0].DataDir)
	fx.Equal(t, "whether a key that was put in etcd is found", files.holdsKey(t, fx.Secret("control")), true)
	for _, secret := range secrets {
		fx.Equal(t, "whether etcd holds a key of the source", files.holdsKey(t, secret[1]), false)
	}
}

// envelopeKeys returns the public key of every envelope that etcd has ever held.
func envelopeKeys(t *testing.T, etcd *testenv.Etcd) (keys [][]byte) {
	const end = "/keyturn/end-of-test"
	etcd.Put(end, nil)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for resp := range etcd.Client.Watch(ctx, "/keyturn/", clientv3.WithPrefix(), clientv3.WithRev(1)) {
		fx.Must(t, resp.Err())
		for _, event := range resp.Events {
			if string(event.Kv.Key) == end {
				return keys
			}
			if strings.Contains(string(event.Kv.Key), "/envelope/") && len(event.Kv.Value) > 0 {
				var record struct {
					Body struct{ Request struct{ PublicKey []byte } }
				}
				fx.Must(t, json.Unmarshal(event.Kv.Value, &record))
				keys = append(keys, record.Body.Request.PublicKey)
			}
		}
	}
	t.Fatal("etcd's history did not end")
	return nil
}

var encoded = regexp.MustCompile(`[A-Za-z0-9+/]{43,}`)

// opens reports whether d has the private key of any of these. That is a seed of
// 32 bytes, so it tries each run of that length, as stored and as decoded.
func (d disk) opens(publicKeys [][]byte) bool {
	tried := map[string]bool{}
	for _, data := range d {
		readings := [][]byte{data}
		for _, word := range encoded.FindAll(data, -1) {
			fromHex, _ := hex.AppendDecode(nil, word) // as far as it goes
			fromBase64, _ := base64.RawStdEncoding.AppendDecode(nil, word)
			readings = append(readings, fromHex, fromBase64)
		}
		for _, reading := range readings {
			for ; len(reading) >= 32; reading = reading[1:] {
				if seed := string(reading[:32]); !tried[seed] {
					tried[seed] = true
					key, err := hpke.MLKEM768X25519().NewPrivateKey([]byte(seed))
					if err == nil && slices.ContainsFunc(publicKeys, func(public []byte) bool { return bytes.Equal(public, key.PublicKey().Bytes()) }) {
						return true
					}
				}
			}
		}
	}
	return false
}

// learnsNothing checks a disk, copied from cp2, against all that etcd has held
// since. secret is a key that was made after the copy.
func learnsNothing(t *testing.T, copied disk, etcd *testenv.Etcd, secret string) {
	keys := envelopeKeys(t, etcd)
	fx.Equal(t, "whether there have been envelopes", len(keys) > 0, true)
	fx.Equal(t, "whether the disk opens an envelope", copied.opens(keys), false)

	control, err := hpke.MLKEM768X25519().GenerateKey()
	fx.Must(t, err)
	seed, err := control.Bytes()
	fx.Must(t, err)
	careless := disk{"state.json": []byte(`{"key":"` + base64.StdEncoding.EncodeToString(seed) + `"}`)}
	fx.Equal(t, "whether a stored private key is found", careless.opens([][]byte{control.PublicKey().Bytes()}), true)

	// The copy, started beside a later backup, sees that there is a newer source and cannot get it.
	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	etcd.Snapshot(snapshot)
	backup := testenv.StartEtcd(t, testenv.EtcdOptions{})
	backup.Restore(snapshot)
	m := rig.NewMachine(t, "cp2")
	root := filepath.Dir(m.Source)
	for path, data := range copied {
		fx.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		fx.Must(t, os.WriteFile(filepath.Join(root, path), data, 0o600))
	}
	m.Flags = []string{"--share-secret", filepath.Join(root, "sa.key")}
	m.WithAPIServer(testenv.APIServerOptions{Etcd: backup}).StartDaemon()
	m.Await("a request", func(status.Status) bool { return summary(t, m).Standing == share.Behind })
	awaitWarning(m, "has not arrived")
	m.Daemon.Stop()
	fx.Equal(t, "whether the copy has got the key", readDisk(t, root).holdsKey(t, secret), false)
}
