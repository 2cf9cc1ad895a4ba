package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"strings"
)

// file is a member of an archive. root owns it.
type file struct {
	name       string
	data       []byte
	executable bool
}

// tar archives files, each after the directories that lead to it.
func (r release) tar(files []file) ([]byte, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	seen := map[string]bool{}
	for _, f := range files {
		parts := strings.SplitAfter(f.name, "/")
		for i := range parts {
			// dpkg does not read PAX headers.
			h := &tar.Header{Name: strings.Join(parts[:i+1], ""), Typeflag: tar.TypeDir, Mode: 0o755, ModTime: r.time, Format: tar.FormatGNU}
			if seen[h.Name] {
				continue
			}
			seen[h.Name] = true
			if h.Name == f.name {
				h.Typeflag, h.Size = tar.TypeReg, int64(len(f.data))
				if !f.executable {
					h.Mode = 0o644
				}
			}
			if err := w.WriteHeader(h); err != nil {
				return nil, err
			}
			if _, err := w.Write(f.data[:h.Size]); err != nil {
				return nil, err
			}
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}

func compress(data []byte) []byte {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = w.Write(data) // a bytes.Buffer takes everything
	_ = w.Close()
	return buf.Bytes()
}
