package recovery

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func parse(t testing.TB, keys ...string) *config.File {
	f, err := config.Parse([]byte(fx.File(fx.Static("aescbc", keys...))))
	fx.Must(t, err)
	return f
}

func names(keys []Key) (all []string) {
	for _, key := range keys {
		all = append(all, key.Key.String())
	}
	return all
}

// sample returns a record that a release stored, and the private key that was made for it.
func sample(t testing.TB) ([]byte, []age.Identity) {
	fresh := must(age.GenerateHybridIdentity())
	private := must(age.ParseHybridIdentity(string(fx.Sample(t, "format1/test-identity", []byte(fresh.String())))))
	key := KeysOf(parse(t, "a"))[0]
	written := must(seal(key.Entry, key.Resources, must(parseRecipient(private.Recipient().String()))))
	return fx.Sample(t, "format1/sealed.json", written), []age.Identity{private}
}

func TestSampleOfASealedRecord(t *testing.T) {
	stored, private := sample(t)
	var opened Opened
	opened.Add(stored, private)
	fx.Equal(t, "key", opened.Keys[0].Key, parse(t, "a").Shape().WriteKey("secrets"))
	fx.Same(t, "resources", opened.Keys[0].Resources, []string{"secrets"})
	r := must(parseRecord(stored))
	fx.Equal(t, "name", recordName(r.Key, r.Recipient), string(fx.Sample(t, "format1/sealed-name", []byte(recordName(r.Key, r.Recipient)))))
	fx.Equal(t, "the record shows the secret", bytes.Contains(stored, []byte(fx.Secret("a"))), false)
}

func TestABadRecordIsCountedAndStopsNoOther(t *testing.T) {
	own, other := newPair(), newPair()
	keys := KeysOf(parse(t, "a", "b"))
	sound := must(seal(keys[0].Entry, keys[0].Resources, own.Recipient))
	changed := func(change func(*sealedKey)) []byte {
		r := must(parseRecord(sound))
		change(&r)
		return must(json.Marshal(r))
	}
	var opened Opened
	for _, data := range [][]byte{
		nil, sound[:len(sound)/2], append(bytes.Repeat([]byte(" "), maxRecord), sound...),
		changed(func(r *sealedKey) { r.Sealed[len(r.Sealed)-1] ^= 1 }),
		changed(func(r *sealedKey) { r.Resources = []string{"configmaps"} }),
		// Someone who knows the recipient, and not the key, puts their own secret under its name.
		changed(func(r *sealedKey) {
			r.Sealed = must(parseRecord(must(seal(keys[1].Entry, nil, own.Recipient)))).Sealed
			r.MAC = r.mac(keys[1].Entry)
		}),
		[]byte(`{"version": 2, "sealed": {}}`),
		must(seal(keys[1].Entry, keys[1].Resources, other.Recipient)),
		sound, sound,
	} {
		opened.Add(data, []age.Identity{own.private})
	}
	fx.Same(t, "keys", names(opened.Keys), []string{"aescbc/a"})
	fx.Equal(t, "records, others, damaged and newer", fmt.Sprint(opened.Records, opened.Others, opened.Damaged, opened.Newer), "10 1 6 1")
	fx.Same(t, "other recipients", opened.Recipients, []string{other.Fingerprint})
}

func TestTheLargestRecordOpens(t *testing.T) {
	own, key := newPair(), KeysOf(parse(t, "a"))[0]
	var resources []string
	for n := range 2 * maxResources {
		resources = append(resources, fmt.Sprintf("%063d.%s", n, strings.Repeat("g", 253)))
		var opened Opened
		opened.Add(must(seal(key.Entry, resources, own.Recipient)), []age.Identity{own.private})
		fx.Equal(t, "keys", len(opened.Keys), 1)
	}
}

func FuzzRecord(f *testing.F) {
	stored, private := sample(f)
	want := parse(f, "a").Shape().WriteKey("secrets")
	f.Add(stored)
	f.Add([]byte(`{"version":1,"sealed":"YWdlLWVuY3J5cHRpb24ub3JnL3YxCg=="}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var opened Opened
		opened.Add(data, private)
		fx.Equal(t, "outcomes", len(opened.Keys)+opened.Others+opened.Damaged+opened.Newer, 1)
		for _, key := range opened.Keys {
			fx.Equal(t, "key", key.Key, want)
		}
	})
}

// Anyone who knows the recipient chooses what is inside a record.
func FuzzInsideOfARecord(f *testing.F) {
	f.Add(KeysOf(parse(f, "a"))[0].Export([]string{"secrets"}))
	f.Add([]byte(`{"provider":"aesgcm","name":"a\n  - identity: {}","secret":"` + fx.Secret("a") + `"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if entry, _, err := config.Import(data); err == nil {
			file := must(config.Render([]config.Block{{Resources: []string{"secrets"}, Entries: []config.Entry{entry}}}))
			fx.Same(t, "readers", file.Shape().Keys("secrets"), []config.Key{entry.Key})
		}
	})
}
