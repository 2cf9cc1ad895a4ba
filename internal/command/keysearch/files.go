package keysearch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/unpack"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

func open(path string) (*os.File, error) {
	if path == Stdin {
		return os.Stdin, nil
	}
	// Without O_NONBLOCK, a FIFO that nobody writes to would block for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fault.Unknown(failed.Err) // the caller names the file
	}
	return file, err
}

// addUnnamed searches a file that was found in a folder. It says nothing if that has no key.
func (f *Found) addUnnamed(ctx context.Context, path string) {
	input, err := open(path)
	if err == nil {
		defer func() { _ = input.Close() }()
		err = unpack.Walk(ctx, input, unpack.Options{Identities: f.Identities, MaxBytes: f.MaxUnpacked}, func(file unpack.File) error {
			data, err := readText(file)
			f.search(ctx, inside(path, file.Name), data)
			return err
		})
	}
	f.skip(path, err)
}

// addNamed searches a file that the operator has named, and says why if it has no
// key. It fails for a private key that cannot be used, and with unpack.ErrSealed.
func (f *Found) addNamed(ctx context.Context, path string) error {
	sightings, skipped := f.sightings, len(f.Skipped)
	c, err := f.unpack(ctx, path, func(string) bool { return true })
	defer c.closeLogs()
	if errors.Is(err, unpack.ErrSealed) {
		c.close()
		return fmt.Errorf("%s: %w", path, err)
	}
	f.skip(path, err)
	for _, found := range c.snapshots {
		// Only records outside the API server's prefix are wanted, so any prefix will do.
		snapshot, err := scan.OpenSnapshot(found.file, inside(path, found.name), scan.SnapshotOptions{Prefix: "/", Salvage: true, Log: c.logs[found.name].file})
		if err != nil {
			f.Skipped = append(f.Skipped, err)
			continue
		}
		f.Snapshots = append(f.Snapshots, snapshot)
	}
	if isPrivateKey(c.text) {
		return f.addIdentities(path, c.text)
	}
	f.search(ctx, path, c.text)
	if f.sightings == sightings && len(f.Skipped) == skipped && len(c.snapshots) == 0 {
		f.skip(path, whyNoKey(c.text))
	}
	return ctx.Err()
}

func whyNoKey(data []byte) error {
	switch {
	case data == nil:
		return fmt.Errorf("no key was found in it; only text of up to %d MiB is searched", maxText>>20)
	case isPublicKey(data):
		return errors.New("this is a public key, which opens nothing; name the private key")
	}
	_, err := config.Parse(data)
	return err
}

func inside(path, name string) string {
	if name == "" {
		return path
	}
	return path + "/" + name
}

// readText returns nil for a file that is too large to search, or is no text.
func readText(file unpack.File) ([]byte, error) {
	if !isText(file.Head) {
		return nil, nil
	}
	data, err := io.ReadAll(io.LimitReader(file, maxText+1))
	if len(data) > maxText {
		return nil, err
	}
	return data, err
}
