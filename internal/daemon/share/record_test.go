package share

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The MAC was worked out apart from this code, with Python's hmac and hashlib.
func TestFormat1(t *testing.T) {
	secret, err := newSecret([]byte(strings.Repeat("s", 32)))
	fx.Must(t, err)
	data, err := sign(Signer{"/registry/", []Secret{secret}}, memberKind, "cp1", map[string]int{"generation": 1})
	fx.Must(t, err)
	fx.Equal(t, "record", string(data), `{"version":1,"body":{"generation":1},"mac":"YwxfiBjj22rEMT5dX/RI7MToxC229PR43eQryXp6ylU="}`)
}

func TestARecordIsGoodInOnePlaceOnly(t *testing.T) {
	ours := Signer{"/a/", []Secret{testSecret(t, "ours")}}
	data, err := sign(ours, memberKind, "cp1", Announcement{Time: time.Now(), Standing: Current})
	fx.Must(t, err)
	verify := func(prefix string, kind recordKind, name string) error {
		_, _, err := verify[Announcement](Signer{prefix, ours.Secrets}, kind, name, data)
		return err
	}
	fx.Must(t, verify("/a/", memberKind, "cp1"))
	fx.Equal[error](t, "another cluster", verify("/b/", memberKind, "cp1"), Unauthentic)
	fx.Equal[error](t, "another kind", verify("/a/", envelopeKind, "cp1"), Unauthentic)
	fx.Equal[error](t, "another member", verify("/a/", memberKind, "cp2"), Unauthentic)
	fx.Equal[error](t, "a shifted boundary", verify("/a/c", memberKind, "p1"), Unauthentic)
}

func TestReadSecret(t *testing.T) {
	dir := t.TempDir()
	read := func(content string) (string, error) {
		path := filepath.Join(dir, "secret")
		fx.Must(t, os.WriteFile(path, []byte(content), 0o600))
		secret, err := ReadSecret(path)
		if err != nil {
			return "", err
		}
		return string(secret.macKey(chainKind)), nil
	}
	line := strings.Repeat("x", 16)
	clean, err := read(line + "\n" + line)
	fx.Must(t, err)
	saved, err := read("\ufeff" + line + "\r\n" + line + "\r\n")
	fx.Must(t, err)
	fx.Equal(t, "the key of a file saved on Windows", saved, clean)
	_, err = read(strings.Repeat("\xff", 31) + "\n")
	fx.Must(t, err)

	_, err = read(strings.Repeat("x", 31) + "\n")
	fx.Contains(t, fmt.Sprint(err), "has 31 bytes, and needs at least 32")
	_, err = ReadSecret(dir)
	fx.Contains(t, fmt.Sprint(err), "not a regular file")
	_, err = ReadSecret(filepath.Join(dir, "none"))
	fx.Contains(t, fmt.Sprint(err), "no such file", "sa.key")
}

func TestTheLargestSourceFitsAnEnvelope(t *testing.T) {
	w := newWorld(t, strings.Repeat("#", 1<<20), "")
	w.settle()
	fx.Equal(t, "size", len(w.machines[1].source), 1<<20)
}

func TestReplacingARealSource(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	fx.Must(t, os.Symlink("target", link))
	disk := OpenDir(dir, link)
	fx.Must(t, disk.Writable())
	fx.Must(t, disk.ReplaceSource([]byte("one"), ""))
	fx.Must(t, os.Chmod(target, 0o640))
	for _, wrong := range []string{"", hashOf("other")} {
		fx.Equal(t, "error", disk.ReplaceSource([]byte("lost"), wrong), statedir.ErrChanged)
	}
	fx.Must(t, disk.ReplaceSource([]byte("two"), hashOf("one")))

	data, err := os.ReadFile(target)
	fx.Must(t, err)
	fx.Equal(t, "content", string(data), "two")
	info, err := os.Stat(target)
	fx.Must(t, err)
	fx.Equal(t, "mode", info.Mode().Perm(), 0o640)
	fx.Contains(t, fmt.Sprint(OpenDir(dir, filepath.Join(dir, "none", "source")).Writable()), "cannot write in the directory")
}

// asked returns a world in which cp2 has yet to open the envelope with "three".
func asked(t testing.TB) (*world, *machine) {
	w, cp1, cp2, _ := atSecond(t)
	cp1.edit("three")
	cp1.pass()
	cp2.pass()
	cp1.pass()
	return w, cp2
}

var fuzzedKeys = []string{"chain", "member/cp1", "envelope/cp2"}

// Whatever is stored without the secret, the member ends with an operator's source.
func FuzzRecord(f *testing.F) {
	w, _ := asked(f)
	for i, key := range fuzzedKeys {
		f.Add(uint8(i), w.etcd.records[key].Data)
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		w, cp2 := asked(t)
		w.oracle.rewound = true
		w.store(fuzzedKeys[int(which)%len(fuzzedKeys)], data)
		cp2.pass()
		w.settle()
		fx.Equal(t, "source", cp2.source, "three")
	})
}

// What lies behind a good MAC is refused or handled, and never a panic.
func FuzzBody(f *testing.F) {
	w, cp2 := asked(f)
	signer, asking := cp2.signer(), cp2.member.asking
	for _, data := range [][]byte{w.etcd.records["chain"].Data, w.etcd.records["member/cp2"].Data, w.etcd.records["envelope/cp2"].Data, cp2.state} {
		var outer signed
		fx.Must(f, json.Unmarshal(data, &outer))
		f.Add([]byte(outer.Body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		data, err := sign(signer, chainKind, "", json.RawMessage(body))
		if err != nil {
			return // not JSON, or too large
		}
		chain, _, chainErr := verify[Chain](signer, chainKind, "", data)
		state, _, stateErr := verify[State](signer, chainKind, "", data)
		a, _, memberErr := verify[Announcement](signer, chainKind, "", data)
		e, _, envelopeErr := verify[envelope](signer, chainKind, "", data)
		for _, err := range []error{chainErr, stateErr, memberErr, envelopeErr} {
			if err != nil && !errors.Is(err, Damaged) {
				t.Fatalf("an authentic record %v", err)
			}
		}
		fx.Equal(t, "order of a chain and its extension", chain.compare(chain.extend(hashOf("x"), "cp1", w.now)), -1)
		_ = (&View{State: state}).Hold(state.Base.Hash) // it must not panic
		if a.Request != nil {
			_, _ = a.Request.seal(signer.Prefix, "cp1", "cp2", []byte("three")) // the key may be no key
		}
		if source, err := asking.open(signer.Prefix, "cp2", e); err == nil && !bytes.Equal(source, []byte("three")) {
			t.Fatalf("opened %q", source)
		}
	})
}
