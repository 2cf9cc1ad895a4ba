package ledger

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

func sample(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Members are upgraded one at a time, and backups outlive releases. Neither the
// sample nor this test may be changed to suit a later one.
func TestFormat1IsReadAndWritten(t *testing.T) {
	hash := func(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }
	vault := config.Key{Provider: config.KMSv2, Name: "vault", Fingerprint: "0f1e2d3c4b5a69788796a5b4c3d2e1f0"}
	moved := config.Key{Provider: config.KMSv2, Name: "vault", Fingerprint: "ffeeddccbbaa99887766554433221100"}
	static := config.Key{Provider: config.AESCBC, Name: "key1", Fingerprint: "00112233445566778899aabbccddeeff"}
	sealed := kmsclient.Sealed{Ciphertext: []byte("canary"), KeyID: "key-1", Annotations: map[string][]byte{"kms.example.com/nonce": {1, 2, 3}}}
	want := &Ledger{
		Version: 1,
		Members: map[string]Member{"cp-1": {
			ID: "6UQKZ4FJXW2N7HCT5MRB3LDYAE", Run: "P3VXG7ANK2ZEQ5WHJ6TCM4RSUD", Lease: "apiserver-vvkmx4vl2ph2jdjuqbmjvkbxoe", Serial: 7,
			Server: plan.Server{
				Running:  []config.Shape{{Hash: hash("2"), Rules: map[string][]config.Key{"secrets": {vault, static, config.Plaintext}}}},
				Draining: []config.Shape{plan.Unencrypted, plan.Unknown},
			},
			Samples: []Sample{{Key: vault, Sealed: sealed, Digest: strings.Repeat("3", 64)}},
			Trials:  []Trial{{Key: moved, Digest: strings.Repeat("3", 64), Passed: true}},
			Rewrite: true, SourceHash: hash("1"), LiveHash: hash("2"),
			Summary:  Summary{Phase: status.Waiting, Reason: status.LedgerRestored, WaitingFor: []string{"cp-2"}, Trouble: "the API server is not running"},
			LastSeen: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		}},
		Removed: Serials{"cp-0": 4}, Dismissed: map[string]int64{"apiserver-3s5ogxbvqzfcnkqhrjtdewl6ia": 812}, Awaited: []string{"cp-2"},
	}
	got, err := Decode(sample(t))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("read (-want +got):\n%s", diff)
	}

	written, err := json.Marshal(got)
	var before, after any
	if err := errors.Join(err, json.Unmarshal(sample(t), &before), json.Unmarshal(written, &after)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(before, after); diff != "" {
		t.Errorf("written (-want +got):\n%s", diff)
	}
}

var unusable = map[string]string{
	`{"version": 2, "members": ["another layout"]}`: "has format 2, and this keyturn knows only up to 1\n  hint: upgrade keyturn",
	``:                                "is damaged",
	`null`:                            "is damaged",
	`{"members": {}}`:                 "is damaged",
	`{"version": 1}`:                  "is damaged",
	`{"version": 1, "members": null}`: "is damaged",
	`{"version": 1, "members": {"a"`:  "is damaged",
	`{"version": 1, "members": {"a": {"running": [{"rules": {"secrets": []}}]}}}`:    "is damaged",
	`{"version": 1, "members": {"a": {"draining": [{"rules": {"secrets": null}}]}}}`: "is damaged",
}

func TestDecodeRefuses(t *testing.T) {
	for data, want := range unusable {
		_, err := Decode([]byte(data))
		if err == nil || CauseOf(err).Reason != status.LedgerUnreadable || !strings.Contains(err.Error(), want) {
			t.Errorf("Decode(%s) = %v, want an unreadable ledger with %q", data, err, want)
		}
	}
}

// Whatever is accepted must be safe to plan on, and be accepted again once changed.
func FuzzDecode(f *testing.F) {
	f.Add(sample(f))
	for data := range unusable {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := Decode(data)
		if err != nil {
			if err == nil || CauseOf(err).Reason != status.LedgerUnreadable {
				t.Fatalf("%v is not an unreadable ledger", err)
			}
			return
		}
		l.Trials()
		l.Strangers([]Lease{{Name: "other"}}, "own", time.Time{})
		for _, m := range l.Members {
			for _, shape := range append(m.Running, m.Draining...) {
				plan.SameKeys(shape, shape)
			}
		}
		l = l.Clone()
		l.Register("new", Member{}, Serials{"cp-1": 9})
		if err := l.Remove(l.Names()[0], nil, nil, true, time.Time{}); err != nil {
			t.Fatal(err)
		}
		written, err := json.Marshal(l)
		if err != nil {
			return // a time that JSON reads and will not write, which Swap reports
		}
		if again, err := Decode(written); err != nil || !cmp.Equal(again.Serials(), l.Serials()) {
			t.Fatalf("%s does not read back: %v", written, err)
		}
	})
}
