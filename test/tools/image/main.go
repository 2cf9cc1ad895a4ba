// Command image prints an OCI layout, as a tarball, that holds one image for
// all its ARCH=BINARY arguments. dist.sh runs it from the top of the repository.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"flag"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"
	"testing/fstest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

var (
	version  = flag.String("version", "", "the release's version")
	revision = flag.String("revision", "", "its commit")
	seconds  = flag.Int64("time", 0, "the Unix time that dates every file")
)

func main() {
	flag.Parse()
	var index v1.ImageIndex = empty.Index
	for _, arg := range flag.Args() {
		arch, binary, _ := strings.Cut(arg, "=")
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image(platform, binary), Descriptor: v1.Descriptor{Platform: platform}})
	}

	// The installer asks for this name, which test/dist checks.
	name := "localhost/keyturn:" + strings.ReplaceAll(*version, "+", "_")
	top := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index, Descriptor: v1.Descriptor{
		Annotations: map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name},
	}})
	dir := must(os.MkdirTemp("", "keyturn-image"))
	defer func() { _ = os.RemoveAll(dir) }()
	must(layout.Write(dir, top))
	must(os.Stdout.Write(archive(os.DirFS(dir))))
}

func image(platform *v1.Platform, binary string) v1.Image {
	files := archive(fstest.MapFS{
		"usr/bin/keyturn":                   {Data: must(os.ReadFile(binary))},
		"usr/share/doc/keyturn/copyright":   {Data: must(os.ReadFile("LICENSE"))},
		"etc/ssl/certs/ca-certificates.crt": {Data: certificates()},
	})
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer := must(tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(6), tarball.WithCompressedCaching))

	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base = must(mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture,
		Created: v1.Time{Time: time.Unix(*seconds, 0).UTC()},
		RootFS:  v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/usr/bin/keyturn"},
			Env:        []string{"PATH=/usr/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.licenses": "Apache-2.0",
				"org.opencontainers.image.revision": *revision,
				"org.opencontainers.image.source":   "https://github.com/keyturn-project/keyturn",
				"org.opencontainers.image.version":  *version,
			},
		},
	}))
	return must(mutate.AppendLayers(base, layer))
}

// certificates returns Mozilla's roots, for HTTPS hooks. A PEM file cannot say
// that a root is trusted only up to some date, so those are left out.
func certificates() []byte {
	var file []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			file = append(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return file
}

// archive returns a tarball that depends on nothing but names and contents.
func archive(files fs.FS) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	check(fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		header := &tar.Header{Name: path, Mode: 0o755, ModTime: time.Unix(*seconds, 0)}
		if entry.IsDir() {
			header.Name += "/"
			return w.WriteHeader(header)
		}
		if !strings.HasPrefix(path, "usr/bin/") {
			header.Mode = 0o644
		}
		data := must(fs.ReadFile(files, path))
		header.Size = int64(len(data))
		check(w.WriteHeader(header))
		_, err = w.Write(data)
		return err
	}))
	check(w.Close())
	return buf.Bytes()
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatalf("image: %v", err)
	}
}
