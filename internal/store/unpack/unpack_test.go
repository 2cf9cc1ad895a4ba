package unpack

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// These are "hello", in the two formats that Go cannot write.
const (
	helloXZ    = "/Td6WFoAAATm1rRGAgAhARYAAAB0L+WjAQAEaGVsbG8AAAAAsTe52+XaHpsAAR0FuC2Arx+2830BAAAAAARZWg=="
	helloBzip2 = "QlpoOTFBWSZTWRkxZT0AAACBAAJEoAAhmmgzTQczi7kinChIDJiynoA="
)

type files = map[string][]byte

func contents(t *testing.T, input []byte, opts Options) (string, error) {
	var found []string
	err := Walk(t.Context(), bytes.NewReader(input), opts, func(f File) error {
		data, err := io.ReadAll(f)
		found = append(found, fmt.Sprintf("%s=%.20s", f.Name, data))
		return err
	})
	return strings.Join(found, " "), err
}

func TestWrappings(t *testing.T) {
	hello := []byte("hello")
	key, err := age.GenerateHybridIdentity()
	fx.Must(t, err)
	sealed := fx.Seal(t, hello, key.Recipient())
	fromBase64 := func(s string) []byte {
		data, err := base64.StdEncoding.DecodeString(s)
		fx.Must(t, err)
		return data
	}
	for name, c := range map[string]struct {
		input []byte
		want  string
	}{
		"nothing": {hello, "=hello"},
		"gzip":    {fx.Gzip(t, hello), "=hello"},
		"xz":      {fromBase64(helloXZ), "=hello"},
		"bzip2":   {fromBase64(helloBzip2), "=hello"},
		"zstd":    {fx.Written(t, hello, func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) }), "=hello"},
		"age":     {sealed, "=hello"},
		"armor":   {fx.Written(t, sealed, func(w io.Writer) (io.WriteCloser, error) { return armor.NewWriter(w), nil }), "=hello"},
		"nested": {
			fx.Seal(t, fx.Gzip(t, fx.Tar(t, files{"./a": hello, "b.zip": fx.Zip(t, files{"../../c": fx.Gzip(t, hello)}), "d": hello})), key.Recipient()),
			"a=hello b.zip/c=hello d=hello",
		},
	} {
		got, err := contents(t, c.input, Options{Identities: []age.Identity{key}})
		fx.Must(t, err)
		fx.Equal(t, name, got, c.want)
	}

	got, err := contents(t, fx.Tar(t, files{"a": sealed, "b": fx.Gzip(t, hello)[:15], "c": hello}), Options{})
	fx.Equal(t, "what follows two bad files", got, "c=hello")
	fx.Contains(t, err.Error(), "a: it is sealed with age", "b: unexpected EOF")
}

func TestLimits(t *testing.T) {
	nested := []byte("hello")
	for range 50 {
		nested = fx.Gzip(t, nested)
	}
	var huge bytes.Buffer
	fx.Must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "db", Size: 1 << 40}))
	mebibyte := make([]byte, 1<<20)
	for want, input := range map[string][]byte{
		"more than 8 wrappings": nested,
		"more than 2 MiB":       fx.Zip(t, files{"a": mebibyte, "b": mebibyte, "c": mebibyte}),
		"--max-unpacked":        huge.Bytes(),
	} {
		_, err := contents(t, input, Options{MaxBytes: 2 << 20})
		fx.Equal(t, want+": it is a limit", errors.Is(err, ErrLimit), true)
		fx.Contains(t, err.Error(), want)
	}
}

func TestSpoolLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	file, err := Spool(strings.NewReader("hello"))
	fx.Must(t, err)
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	fx.Must(t, err)
	fx.Equal(t, "mode", info.Mode(), 0o600)
	left, err := os.ReadDir(dir)
	fx.Must(t, err)
	fx.Equal(t, "files with a name", len(left), 0)
}
