package main

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/keyturn-project/keyturn/internal/install"
)

const control = `Package: keyturn
Version: %s
Architecture: %s
Maintainer: The keyturn authors
Installed-Size: %d
Section: admin
Priority: optional
Homepage: ` + homepage + `
Description: change Kubernetes' encryption config without losing data
 keyturn stands between the operator and kube-apiserver's
 EncryptionConfiguration. It takes a cluster from one config to the next by
 steps in which every API server can read every stored object.
 .
 This package starts nothing: see "keyturn install --help".
`

const docDir = "./usr/share/doc/keyturn/"

// deb returns a package of the binary, the manual and the examples.
func (r release) deb(b binary) ([]byte, error) {
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	files := []file{{"." + install.Binary, b.data, true}, {name: docDir + "copyright", data: license}}
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/monitoring/*"} {
		paths, _ := filepath.Glob(pattern) // it fails only for a malformed pattern
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files = append(files, file{name: docDir + path, data: data})
		}
	}
	var sums []byte // for "dpkg --verify"
	var kib int
	for _, f := range files {
		sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(f.data), strings.TrimPrefix(f.name, "./"))
		kib += (len(f.data) + 1023) / 1024
	}
	// A tilde sorts a pre-release before its release, as a hyphen does in semver.
	version := strings.ReplaceAll(strings.TrimPrefix(r.version, "v"), "-", "~")
	controlTar, err := r.tar([]file{{name: "./control", data: fmt.Appendf(nil, control, version, b.arch, kib)}, {name: "./md5sums", data: sums}})
	if err != nil {
		return nil, err
	}
	dataTar, err := r.tar(files)
	if err != nil {
		return nil, err
	}
	return r.ar(
		file{name: "debian-binary", data: []byte("2.0\n")},
		file{name: "control.tar.gz", data: compress(controlTar)},
		file{name: "data.tar.gz", data: compress(dataTar)},
	), nil
}

// ar is the outer format of a package: see deb(5).
func (r release) ar(members ...file) []byte {
	out := []byte("!<arch>\n")
	for _, m := range members {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8s%-10d`\n", m.name, r.time.Unix(), 0, 0, "100644", len(m.data))
		if out = append(out, m.data...); len(out)%2 == 1 {
			out = append(out, '\n')
		}
	}
	return out
}
