package keysearch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func aescbc(name string) string { return fx.File(fx.Static("aescbc", name)) }

// write saves a file as if on this day of a month.
func write(t *testing.T, path, content string, day int) string {
	t.Helper()
	fx.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	fx.Must(t, os.WriteFile(path, []byte(content), 0o600))
	fx.Must(t, os.Chtimes(path, time.Time{}, time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC)))
	return path
}

// utf16 is ASCII text as Windows PowerShell saves it.
func utf16(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" }

func writeKeys(f *Found) string {
	var names []string
	for _, file := range f.Files {
		names = append(names, file.Shape().WriteKey("secrets").Name)
	}
	return strings.Join(names, " ")
}

func TestFolder(t *testing.T) {
	disk, outside := t.TempDir(), t.TempDir()
	write(t, disk+"/old.yaml", aescbc("old"), 1)
	newest := write(t, disk+"/deep/down/.enc.orig", aescbc("new"), 9)
	write(t, disk+"/copy.yaml", aescbc("new"), 2)
	write(t, disk+"/windows.yaml", utf16(aescbc("windows")), 3)
	fx.Must(t, os.Symlink(write(t, outside+"/linked.yaml", aescbc("linked"), 4), disk+"/link"))

	broken := strings.Replace(aescbc("broken"), "providers", "providers: [", 1)
	write(t, disk+"/broken.yaml", broken, 6)
	write(t, disk+"/broken-windows.yaml", utf16(broken), 5)

	write(t, outside+"/unlinked.yaml", aescbc("unlinked"), 7)
	fx.Must(t, os.Symlink(outside, disk+"/folder-link"))
	fx.Must(t, os.Symlink("nowhere", disk+"/dangling"))
	fx.Must(t, syscall.Mkfifo(disk+"/fifo", 0o600))
	write(t, disk+"/notes.txt", "hello", 8)
	write(t, disk+"/large.img", strings.Repeat("EncryptionConfiguration", 100_000), 8)

	var found Found
	fx.Must(t, found.AddPaths(t.Context(), disk))
	fx.Equal(t, "the configs", writeKeys(&found), "new linked windows old")
	fx.Equal(t, "the place of the first", found.Place(found.Files[0].Hash()), Place{Path: newest})
	fx.Equal(t, "files skipped", len(found.Skipped), 2)
	skipped := fmt.Sprint(found.Skipped)
	fx.Contains(t, skipped, "/broken.yaml: line", "/broken-windows.yaml: line")
	fx.Equal(t, "a key is shown", strings.Contains(skipped, fx.Secret("broken")[:16]), false)

	fx.Must(t, found.AddPaths(t.Context(), disk+"/folder-link"))
	fx.Equal(t, "with the link asked for", writeKeys(&found), "new linked windows old unlinked")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	fx.Equal(t, "it can be interrupted", errors.Is(found.AddPaths(ctx, disk), context.Canceled), true)
}

func TestANamedFileIsNeverSkippedInSilence(t *testing.T) {
	dir := t.TempDir()
	fx.Must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for path, want := range map[string]string{
		dir + "/pipe":                       "is empty",
		write(t, dir+"/b64", "YXBpVmVy", 1): "still in base64",
		write(t, dir+"/empty", "", 1):       "is empty",
	} {
		var found Found
		fx.Must(t, found.AddPaths(t.Context(), path))
		fx.Contains(t, fmt.Sprint(found.Skipped), path, want)
	}
	fx.Equal(t, "a missing file is an error", errors.Is(new(Found).AddPaths(t.Context(), dir+"/missing"), fs.ErrNotExist), true)
}

func TestArchive(t *testing.T) {
	dir := t.TempDir()
	var found Found
	fx.Contains(t, fmt.Sprint(found.AddArchive(t.Context(), dir)), "has no archive")

	path := func(content string) string { return statedir.OpenArchive(dir).Path(config.Hash([]byte(content))) }
	first := write(t, path(aescbc("first")), aescbc("first"), 1)
	changed := write(t, path(aescbc("second")), strings.ReplaceAll(aescbc("second"), "\n", "\r\n"), 2)
	cut := write(t, path(aescbc("third")), aescbc("third")[:len(fx.Header)+5], 3)
	fx.Must(t, found.AddArchive(t.Context(), dir))
	fx.Equal(t, "the configs", writeKeys(&found), "second first")
	fx.Equal(t, "a file whose line ends were changed", found.Place(found.Files[0].Hash()), Place{Path: changed})
	fx.Equal(t, "a whole one", found.Place(found.Files[1].Hash()), Place{Path: first, Archived: true})
	fx.Contains(t, fmt.Sprint(found.Skipped), cut)
}
