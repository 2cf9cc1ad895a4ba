package statedir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// Whatever is merged, each question that is asked of Shapes has the answer that the files give.
func TestShapesAnswerAsTheFilesDo(t *testing.T) {
	resources := []string{"secrets", "configmaps", "deployments.apps", "pods"}
	layouts := [][]string{{"secrets"}, {"secrets", "configmaps"}, {"secrets", "*.*"}, {"*.apps", "*."}}
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := t.TempDir()
		daemon, other := OpenArchive(dir), OpenArchive(dir)
		var files []config.Shape
		for n := range 30 {
			data := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
			for _, pattern := range layouts[random.IntN(len(layouts))] {
				name := fmt.Sprint("key", random.IntN(12))
				data += fmt.Sprintf("- {resources: [%q], providers: [{aescbc: {keys: [{name: %s, secret: %s}]}}]}\n",
					pattern, name, fx.Secret(fmt.Sprint(name, random.IntN(5) == 0)))
			}
			f, err := config.Parse([]byte(data))
			fx.Must(t, err)
			files = append(files, f.Shape())
			earlier := daemon.Shapes()
			asItWas := fmt.Sprint(earlier)
			if n%5 == 4 { // copied in by hand, some time later
				fx.Must(t, other.Put(f.Bytes()))
				fx.Must(t, os.Chtimes(filepath.Join(dir, archiveDir), time.Time{}, time.Unix(int64(n), 0)))
			} else {
				fx.Must(t, daemon.Put(f.Bytes()))
			}
			for _, resource := range resources {
				fx.Equal(t, "readers of "+resource, readers(daemon.Shapes(), resource), readers(files, resource))
			}
			fx.Equal(t, "an earlier answer", fmt.Sprint(earlier), asItWas)
		}
		if len(daemon.Shapes()) > len(files)/2 {
			t.Errorf("%d files make %d shapes", len(files), len(daemon.Shapes()))
		}
	}
}

func TestANameThatOneFileHasTwiceHidesNoSecret(t *testing.T) {
	first := fx.Static("aescbc", "key1")
	second := strings.Replace(first, fx.Secret("key1"), fx.Secret("another"), 1)
	archive := OpenArchive(t.TempDir())
	var files []config.Shape
	for _, data := range []string{fx.File(first, second), fx.File(second)} {
		f, err := config.Parse([]byte(data))
		fx.Must(t, err)
		fx.Must(t, archive.Put(f.Bytes()))
		files = append(files, f.Shape())
		fx.Equal(t, "readers", readers(archive.Shapes(), "secrets"), readers(files, "secrets"))
	}
}

func TestAFileThatIsMendedInPlaceCountsAgain(t *testing.T) {
	data := []byte(fx.File(fx.Static("aescbc", "key1")))
	dir := t.TempDir()
	fx.Must(t, OpenArchive(dir).Put(data))
	archive := OpenArchive(dir)
	for shapes, content := range [][]byte{data[:10], data} {
		fx.Must(t, os.WriteFile(archive.Path(config.Hash(data)), content, 0o600))
		fx.Equal(t, "shapes", len(archive.Shapes()), shapes)
	}
}

// readers lists the keys that a search by name finds in any of the shapes.
func readers(shapes []config.Shape, resource string) string {
	var all []string
	for _, shape := range shapes {
		for _, key := range shape.Keys(resource) {
			found, _ := shape.Find(resource, key)
			all = append(all, found.String()+found.Fingerprint)
		}
	}
	slices.Sort(all)
	return fmt.Sprint(slices.Compact(all))
}
