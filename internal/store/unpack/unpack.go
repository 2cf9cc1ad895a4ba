// Package unpack finds the files inside whatever a backup job has wrapped them
// in: compression, archives and age, in any order. It goes by content, never by
// name, and writes nothing that has a name on disk.
package unpack

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// HeadSize is how much of a file's start is read ahead, to tell what it is.
const HeadSize = 128 << 10

// ErrSealed is the error for a file that age has sealed to none of the identities.
var ErrSealed = errors.New("it is sealed with age, and no private key that was given opens it")

// Options says how to unpack.
type Options struct {
	// Identities open what age has sealed.
	Identities []age.Identity
	// MaxBytes replaces the default limit on the unpacked size, unless it is 0.
	MaxBytes int64
}

// File is something that is no wrapping itself. It can be read until the
// function that was given it returns.
type File struct {
	io.Reader
	// Name is its path in the archive, with those of outer archives before it.
	// It is empty if it is in none.
	Name string
	// Head is its first HeadSize bytes, until the first Read.
	Head []byte
	// Wrapped is false if the File is the input itself.
	Wrapped bool
}

// Walk calls visit for each file in input. It goes on past a damaged or sealed
// file in an archive, and returns all errors joined. It stops at a limit.
func Walk(ctx context.Context, input io.Reader, opts Options, visit func(File) error) error {
	w := &walker{budget: budget{ctx: ctx, maxBytes: opts.MaxBytes}, identities: opts.Identities, visit: visit}
	err := w.walk("", input, 0)
	if w.exceeded != nil {
		return w.exceeded
	}
	return err
}

type walker struct {
	budget
	identities []age.Identity
	visit      func(File) error
}

func (w *walker) walk(name string, input io.Reader, depth int) error {
	if err := w.enter(depth); err != nil {
		return err
	}
	r := w.buffer(depth, input)
	head, peekErr := r.Peek(HeadSize)
	if errors.Is(peekErr, io.EOF) {
		peekErr = nil
	}
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	var inner io.Reader
	var err error
	switch {
	case isTar(head):
		return w.walkTar(name, r, depth)
	case starts("PK\x03\x04"):
		return w.walkZip(name, r, depth)
	case starts("\x1f\x8b"):
		inner, err = gzip.NewReader(r)
	case starts("BZh"):
		inner = bzip2.NewReader(r)
	case starts("\xfd7zXZ\x00"):
		inner, err = xz.NewReader(r, maxWindow)
	case starts("\x28\xb5\x2f\xfd"), starts("\x50\x2a\x4d\x18"): // pzstd writes the second
		// With no concurrency the decoder starts no goroutine, and needs no Close.
		inner, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case starts("age-encryption.org/"):
		inner, err = w.unseal(r)
	case bytes.HasPrefix(bytes.TrimSpace(head), []byte(armor.Header)):
		inner = armor.NewReader(r)
	case peekErr != nil:
		return named(name, peekErr)
	default:
		return named(name, w.visit(File{Reader: r, Name: name, Head: head, Wrapped: depth > 0}))
	}
	if err != nil {
		return named(name, err)
	}
	return w.walk(name, inner, depth+1)
}

func named(name string, err error) error {
	if err == nil || name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

func (w *walker) unseal(r io.Reader) (io.Reader, error) {
	if len(w.identities) == 0 {
		return nil, ErrSealed
	}
	inner, err := age.Decrypt(r, w.identities...)
	if _, noMatch := errors.AsType[*age.NoIdentityMatchError](err); noMatch {
		return nil, ErrSealed
	}
	return inner, err
}

func isTar(head []byte) bool {
	const magicAt = 257
	return len(head) > magicAt && bytes.HasPrefix(head[magicAt:], []byte("ustar"))
}

func (w *walker) walkTar(name string, r *bufio.Reader, depth int) error {
	var errs []error
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// A compressor's checksum comes after the archive's end.
			_, err = io.Copy(io.Discard, r)
			return errors.Join(append(errs, named(name, err))...)
		}
		if err == nil {
			err = w.admit(header.Size)
		}
		if err != nil {
			return errors.Join(append(errs, named(name, err))...)
		}
		if header.FileInfo().Mode().IsRegular() && header.Size > 0 {
			errs = append(errs, w.walk(member(name, header.Name), archive, depth+1))
		}
	}
}

// walkZip needs a file, because a zip's table of contents is at its end.
func (w *walker) walkZip(name string, r io.Reader, depth int) error {
	file, err := Spool(r)
	if file == nil {
		return err
	}
	defer func() { _ = file.Close() }()
	size, seekErr := file.Seek(0, io.SeekEnd)
	archive, zipErr := zip.NewReader(file, size)
	if err := errors.Join(err, seekErr, zipErr); err != nil {
		return named(name, err)
	}
	var errs []error
	for _, entry := range archive.File {
		if err := w.admit(entry.FileInfo().Size()); err != nil {
			return err
		}
		if !entry.Mode().IsRegular() {
			continue
		}
		content, err := entry.Open()
		if err != nil {
			errs = append(errs, named(member(name, entry.Name), err))
			continue
		}
		errs = append(errs, w.walk(member(name, entry.Name), content, depth+1), content.Close())
	}
	return errors.Join(errs...)
}

// member names a file in an archive. The name is never used as a path on disk.
func member(archive, name string) string { return path.Join(archive, path.Clean("/" + name)[1:]) }

// Spool copies r to a private file that has no name, so that nothing is left of
// it however the process ends. If reading fails, it returns what came before
// along with the error.
func Spool(r io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "keyturn-")
	if err != nil {
		return nil, noRoom(err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(noRoom(err), file.Close())
	}
	_, err = io.Copy(file, r)
	if failed, ok := errors.AsType[*os.PathError](err); ok && failed.Path == file.Name() && failed.Op == "write" {
		return nil, errors.Join(noRoom(failed.Err), file.Close())
	}
	return file, err
}

func noRoom(err error) error {
	return fault.Unknown(fault.Errorf("cannot unpack into %s: %w", os.TempDir(), err).WithHint("set TMPDIR to a folder with room for the whole snapshot"))
}
