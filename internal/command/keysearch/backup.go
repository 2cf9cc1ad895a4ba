package keysearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/unpack"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// OpenBackup opens the snapshot at path, however it is wrapped, and adds the keys
// that are packed beside it. Unless it is empty, entry names one of an archive's
// several snapshots. The caller must Close the result.
func (f *Found) OpenBackup(ctx context.Context, path, entry string, opts scan.SnapshotOptions) (*scan.Snapshot, error) {
	taken := false
	c, err := f.unpack(ctx, path, func(name string) bool {
		take := !taken && (entry == "" || name == entry)
		taken = taken || take
		return take
	})
	defer c.closeLogs()
	if err := c.refusal(entry, err); err != nil {
		c.close()
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	found := c.snapshots[0]
	f.skip("part of "+path, err)
	log := c.logs[found.name]
	opts.Log, opts.Damage = log.file, cmp.Or(found.damage, log.damage)
	if !errors.Is(err, unpack.ErrSealed) {
		opts.Damage = cmp.Or(opts.Damage, err) // which may be the checksum of the whole archive
	}
	return scan.OpenSnapshot(found.file, inside(path, found.name), opts)
}

// contents is what unpacking a named file has left.
type contents struct {
	// names are those of all its snapshots, and snapshots the ones that were kept.
	names     []string
	snapshots []snapshotFile
	// logs are SQLite's write-ahead logs, by the name of their database.
	logs map[string]snapshotFile
	// text is the file itself, if it is text and no archive.
	text []byte
}

type snapshotFile struct {
	name   string
	file   *os.File
	damage error
}

// unpack searches the files in an archive for keys, and keeps the snapshots that take selects.
func (f *Found) unpack(ctx context.Context, path string, take func(name string) bool) (*contents, error) {
	c := &contents{logs: map[string]snapshotFile{}}
	input, err := open(path)
	if err != nil {
		return c, err
	}
	defer func() { _ = input.Close() }()
	opts := unpack.Options{Identities: append(slices.Clip(f.Identities), passphraseIdentity{f, path}), MaxBytes: f.MaxUnpacked}
	err = unpack.Walk(ctx, input, opts, func(file unpack.File) error {
		if database, named := strings.CutSuffix(file.Name, scan.LogSuffix); named && scan.IsLog(file.Head) {
			return c.keepLog(database, file)
		}
		if !scan.IsSnapshot(file.Head) {
			data, err := readText(file)
			if file.Name == "" {
				c.text = data
			} else {
				f.search(ctx, inside(path, file.Name), data)
			}
			return err
		}
		c.names = append(c.names, file.Name)
		if !take(file.Name) {
			return nil
		}
		return c.keep(file, input)
	})
	return c, err
}

// keep reads a plain file where it lies, and anything else from a copy.
func (c *contents) keep(file unpack.File, input *os.File) error {
	if info, err := input.Stat(); err == nil && info.Mode().IsRegular() && !file.Wrapped {
		fd, err := syscall.Dup(int(input.Fd()))
		if err == nil {
			c.snapshots = append(c.snapshots, snapshotFile{file: os.NewFile(uintptr(fd), input.Name())})
			err = c.openLog(input.Name())
		}
		return err
	}
	copied, err := unpack.Spool(file)
	if copied == nil {
		return err
	}
	c.snapshots = append(c.snapshots, snapshotFile{file.Name, copied, err})
	return nil
}

// keepLog keeps every log, as one may come before its database.
func (c *contents) keepLog(database string, file unpack.File) error {
	copied, err := unpack.Spool(file)
	if copied == nil {
		return err
	}
	c.logs[database] = snapshotFile{file.Name, copied, err}
	return nil
}

// openLog looks beside a database, where SQLite would. Without a log that is
// there, the database would pass for whole and lack its latest writes.
func (c *contents) openLog(path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	log, err := open(path + scan.LogSuffix)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", path+scan.LogSuffix, err)
	}
	c.logs[""] = snapshotFile{file: log}
	return nil
}

func (c *contents) closeLogs() {
	for _, log := range c.logs {
		_ = log.file.Close() // it was only read
	}
}

// refusal returns why there is no one snapshot to open, given what unpacking failed with.
func (c *contents) refusal(entry string, err error) error {
	switch {
	case errors.Is(err, unpack.ErrLimit), errors.Is(err, context.Canceled):
		return err
	case len(c.names) > 1 && entry == "", len(c.names) > 0 && entry != "" && !slices.Contains(c.names, entry):
		shown := c.names[:min(len(c.names), 50)]
		return fault.Unknown(fault.Errorf("it holds %s:\n  %s", text.Count(len(c.names), "snapshot"), strings.Join(shown, "\n  ")).
			WithHint("choose one with --snapshot-entry"))
	case len(c.snapshots) > 0:
		return nil
	case errors.Is(err, unpack.ErrSealed):
		return fault.Unknown(fault.Wrap(err).WithHint("name the private age or SSH key with --keys-from"))
	case errors.Is(err, syscall.EISDIR):
		return scan.ErrForeign
	}
	return cmp.Or(err, scan.ErrForeign)
}

func (c *contents) close() {
	for _, found := range c.snapshots {
		_ = found.file.Close() // it was only read
	}
}
