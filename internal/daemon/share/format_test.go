package share

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var (
	sampleTime   = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	sampleSource = fx.File(fx.Static("aescbc", "key2", "key1"))
	sampleChain  = Chain{
		{Number: 1, Hash: hashOf(fx.File(fx.Static("aescbc", "key1"))), Member: "cp2", Time: sampleTime},
		{Number: 2, Hash: hashOf(sampleSource), Member: "cp1", Time: sampleTime.Add(time.Hour)},
	}
)

// sampleSigner has a secret of two lines, so that the samples also fix how such a file is read.
func sampleSigner(t *testing.T) Signer {
	secret, err := ReadSecret("testdata/format1/secret")
	fx.Must(t, err)
	return Signer{"/registry/", []Secret{secret}}
}

func newerThan(sample []byte) []byte {
	return bytes.Replace(sample, []byte(`{"version":1,`), []byte(`{"version":2,`), 1)
}

// sampleAsking is cp2's request for the sample chain, with a private key that protects nothing.
func sampleAsking(t *testing.T) *asking {
	a, err := ask(sampleChain)
	fx.Must(t, err)
	a.key, err = kem.NewPrivateKey([]byte("the private key of the samples.."))
	fx.Must(t, err)
	a.PublicKey = a.key.PublicKey().Bytes()
	return a
}

func opensWhole[T interface{ wellFormed() bool }](t *testing.T, kind recordKind, name string, want T) {
	t.Helper()
	signer := sampleSigner(t)
	written, err := sign(signer, kind, name, want)
	fx.Must(t, err)
	stored := fx.JSONSample(t, "format1/"+keyOf(kind, name)+".json", written)
	got, _, err := verify[T](signer, kind, name, stored)
	fx.Must(t, err)
	fx.Same(t, string(kind), got, want)
	_, _, err = verify[T](signer, kind, name, newerThan(stored))
	fx.Equal[error](t, "a newer "+string(kind), err, Newer)
}

func TestSamplesOfTheChainAndAnAnnouncement(t *testing.T) {
	opensWhole(t, chainKind, "", sampleChain)
	opensWhole(t, memberKind, "cp2", Announcement{
		Time: sampleTime, Source: sampleChain[0].Hash, Generation: 1, Standing: Behind, Writable: true,
		Ages:    rotation.Ages{"kms-v2/vault": {Seen: sampleTime, Rotated: sampleTime.Add(time.Hour)}},
		Request: &sampleAsking(t).request,
	})
}

func TestSampleOfAnEnvelope(t *testing.T) {
	signer, asked := sampleSigner(t), sampleAsking(t)
	sealed, err := asked.seal(signer.Prefix, "cp1", "cp2", []byte(sampleSource))
	fx.Must(t, err)
	written, err := sign(signer, envelopeKind, "cp2", sealed)
	fx.Must(t, err)
	stored := fx.Sample(t, "format1/"+keyOf(envelopeKind, "cp2")+".json", written) // no two are sealed alike

	e, _, err := verify[envelope](signer, envelopeKind, "cp2", stored)
	fx.Must(t, err)
	fx.Equal(t, "sender", e.From, "cp1")
	source, err := asked.open(signer.Prefix, "cp2", e)
	fx.Must(t, err)
	fx.Equal(t, "source", string(source), sampleSource)
	_, _, err = verify[envelope](signer, envelopeKind, "cp2", newerThan(stored))
	fx.Equal[error](t, "a newer envelope", err, Newer)
}

func TestSamplesInTheStateDirectory(t *testing.T) {
	dir := t.TempDir()
	cfg := Config{Name: "cp2", Signer: sampleSigner(t), Disk: OpenDir(dir, filepath.Join(dir, "source.yaml"))}
	want := State{
		Chain: sampleChain, Base: sampleChain[0], Choice: Choice{Take: Cluster, Local: hashOf("an edit"), Cluster: sampleChain[1].Hash},
		Proposed: hashOf("an edit"), Replacing: "12@34", PutBack: sampleChain[0].Hash,
	}
	m, err := New(t.Context(), cfg)
	fx.Must(t, err)
	fx.Must(t, m.save(want))
	fx.Must(t, m.keep([]byte(sampleSource)))

	kept, err := os.ReadFile(filepath.Join(dir, "sources/archive", strings.TrimPrefix(hashOf(sampleSource), "sha256:")+".yaml"))
	fx.Must(t, err)
	fx.Equal(t, "the copy of a source", string(kept), sampleSource)

	path := filepath.Join(dir, "share.json")
	written, err := os.ReadFile(path)
	fx.Must(t, err)
	stored := fx.JSONSample(t, "format1/share.json", written)
	fx.Must(t, os.WriteFile(path, stored, 0o600))
	m, err = New(t.Context(), cfg)
	fx.Must(t, err)
	fx.Same(t, "state", m.View().State, want)

	fx.Must(t, os.WriteFile(path, newerThan(stored), 0o600))
	_, err = New(t.Context(), cfg)
	fx.Contains(t, fmt.Sprint(err), "share.json in the state directory has a format that only a newer keyturn knows")
}

func TestThePlaceOfTheRecords(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := ledger.NewStore(e.Dial())
	fx.Must(t, err)
	fx.Must(t, Etcd{store}.Put(t.Context(), "member/cp1", []byte("record"), 0))
	fx.Equal(t, "record", string(e.Get("/keyturn/records/registry#share/member/cp1")), "record")
}
