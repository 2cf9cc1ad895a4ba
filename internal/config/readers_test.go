package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestReadersComeLastAndLeaveTheTextAlone(t *testing.T) {
	found, err := config.Parse([]byte(fx.File(fx.Static("aesgcm", "found"))))
	fx.Must(t, err)
	entry := found.Blocks()[0].Entries[0]
	readers := []config.Reader{{Resource: "secrets", Entry: entry}, {Resource: "secrets", Entry: config.Entry{Key: config.Plaintext}}}
	for _, name := range []string{"bom-crlf.yaml", "kms.yaml", "one-line-timestamp-names.json", "two-keys.yaml", "wildcards.yaml"} {
		data, err := os.ReadFile(filepath.Join("testdata", "accept", name))
		fx.Must(t, err)
		before, err := config.Parse(data)
		fx.Must(t, err)
		after, err := before.WithReaders(readers)
		fx.Must(t, err)
		want := append(before.Shape().Keys("secrets"), entry.Key)
		if !before.Shape().Reads("secrets", config.Plaintext) {
			want = append(want, config.Plaintext)
		}
		fx.Equal(t, name+": the keys", fmt.Sprint(after.Shape().Keys("secrets")), fmt.Sprint(want))
		same := 0
		for same < len(data) && data[same] == after.Bytes()[same] {
			same++
		}
		fx.Equal(t, name+": whether text was only inserted", strings.HasSuffix(string(after.Bytes()), string(data[same:])), true)
		again, err := after.WithReaders(readers)
		fx.Must(t, err)
		fx.Equal(t, name+": the file after a second time", again.Hash(), after.Hash())
	}

	// A resource that was not encrypted gains the reader, and is still not.
	wider, err := found.WithReaders([]config.Reader{{Resource: "configmaps", Entry: entry}})
	fx.Must(t, err)
	fx.Equal(t, "the keys of a new resource", fmt.Sprint(wider.Shape().Keys("configmaps")), "[identity aesgcm/found]")
}
