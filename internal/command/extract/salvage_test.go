package extract

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestSalvage(t *testing.T) {
	const pageSize = 4096
	text := fx.File(fx.Static("aescbc", "k"), fx.Identity)
	keys, err := config.Parse([]byte(text))
	fx.Must(t, err)
	e, configPath := testenv.StartEtcd(t, testenv.EtcdOptions{}), testenv.WriteFile(t, "config.yaml", text)
	// Neither aescbc nor plaintext notices damage in the middle of a large value.
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: configPath, Namespace: "gone", Count: 12, Size: 700})
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: configPath, Count: 40, Size: 1500})
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: configPath, Count: 5, Size: 900})
	e.DeletePrefix("/registry/secrets/gone/")
	e.Compact()
	e.Reclaim()
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: configPath, First: 40, Count: 2, Size: 14_000})
	e.LoadSecrets(testenv.Secrets{First: 42, Count: 2, Size: 14_000})
	for i := range 20 {
		e.LoadSecrets(testenv.Secrets{EncryptionConfig: configPath, First: 44 + i, Count: 1, Size: 50})
	}
	const objects = 64
	path := filepath.Join(t.TempDir(), "db")
	e.Snapshot(path)
	whole, err := os.ReadFile(path)
	fx.Must(t, err)

	extract := func(data []byte, salvage bool) (documents []string, result *Result, err error) {
		fx.Must(t, os.WriteFile(path, data, 0o600))
		file, err := os.Open(path)
		fx.Must(t, err)
		snapshot, err := scan.OpenSnapshot(file, path, scan.SnapshotOptions{Salvage: salvage})
		if err != nil {
			return nil, nil, err
		}
		defer func() { _ = snapshot.Close() }()
		var out strings.Builder
		result, err = Run(t.Context(), snapshot, &out, Options{Wanted: Selection{Resource: "secrets"}, Configs: []*config.File{keys}})
		if out.Len() > 0 {
			documents = strings.Split(out.String(), "---\n")
		}
		return documents, result, err
	}
	want, _, err := extract(whole, false)
	fx.Must(t, err)
	fx.Equal(t, "objects", len(want), objects)

	// liesIn has, for each object, the pages that any copy of its record touches.
	liesIn := make([][]int, objects)
	for i := range liesIn {
		key := "/registry/secrets/default/" + testenv.SecretName(i)
		stored := e.Get(key)
		for from := 0; bytes.Contains(whole[from:], stored); {
			at := from + bytes.Index(whole[from:], stored)
			from = at + len(stored)
			const recordHead = 36 // the revision, and the record's tags and numbers
			for page := (at - len(key) - recordHead) / pageSize; page <= (from-1)/pageSize; page++ {
				liesIn[i] = append(liesIn[i], page)
			}
		}
	}
	for name, file := range map[string][]byte{"backup": whole, "member's database": whole[:len(whole)-32]} {
		for page := range len(file) / pageSize {
			what := fmt.Sprintf("%s without page %d", name, page)
			damaged := slices.Clone(file)
			clear(damaged[page*pageSize:][:pageSize])
			got, result, err := extract(damaged, true)
			if err != nil {
				t.Fatalf("%s: %v", what, err)
			}
			for i, document := range want {
				if !slices.Contains(got, document) && !slices.Contains(liesIn[i], page) {
					t.Errorf("%s: object %d, of pages %v, is missing", what, i, liesIn[i])
				}
			}
			unsalvaged, strict, strictErr := extract(damaged, false)
			for _, document := range slices.Concat(got, unsalvaged) {
				if !slices.Contains(want, document) {
					t.Errorf("%s: a wrong object: %.60s...%s", what, document, document[len(document)-80:])
				}
			}
			if len(got) < objects && (result.Err() == nil || (strictErr == nil && strict.Err() == nil)) {
				t.Errorf("%s: %d objects, and no error", what, len(got))
			}
		}
	}

	t.Run("cut short", func(t *testing.T) {
		_, _, err := extract(whole[:len(whole)*3/4], false)
		fx.Contains(t, err.Error(), "truncated", "--salvage")
		got, _, err := extract(whole[:len(whole)*3/4], true)
		fx.Must(t, err)
		fx.Equal(t, "most objects come out", len(got) > objects/2, true)
	})
	t.Run("garbage in the tree", func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 300 {
			damaged := slices.Clone(whole)
			for range 8 {
				damaged[pageSize*random.IntN(len(whole)/pageSize)+random.IntN(80)] = byte(random.Uint32())
			}
			// A panic in the reader would pass for a failing disk.
			if _, _, err := extract(damaged, true); err != nil && strings.Contains(err.Error(), "disk failed") {
				t.Fatal(err)
			}
		}
	})
}
