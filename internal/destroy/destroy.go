// Package destroy erases a retired key from one machine's state directory. It is
// the only way in which keyturn loses a key.
package destroy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/etcd"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// Options says where a machine keeps its files.
type Options struct {
	StateDir, Source, Published string
	// Shared, if set, is this machine's copy of the cluster's newest source.
	Shared string
	// Etcd, if set, must hold nothing that needs the key.
	Etcd *etcd.Client
}

// Plan is what destroying a key takes, and costs.
type Plan struct {
	Key         string `json:"key"`
	Fingerprint string `json:"fingerprint"`
	// Backups taken between NeededFrom and NeededUntil may need the key. Either is
	// left out if the history does not tell.
	NeededFrom  time.Time `json:"neededFrom,omitzero"`
	NeededUntil time.Time `json:"neededUntil,omitzero"`
	// Files are those in the state directory that hold the key.
	Files []string `json:"files"`
	// Others hold it too. They lie beside the source or the published file, or
	// among the installer's backups, and are the operator's to delete.
	Others []string `json:"otherFiles,omitempty"`
	// Scanned is set if etcd was seen to hold nothing that needs the key.
	Scanned   bool `json:"scanned"`
	Destroyed bool `json:"destroyed"`

	opts    Options
	archive *statedir.Archive
	entry   config.Entry
	copies  []copyOfKey
}

// copyOfKey is a file that holds the key.
type copyOfKey struct {
	path string
	// rest is the file without the key.
	rest []byte
	place
}

// place is where an archive has a file. It is zero for a file in none.
type place struct {
	archive *statedir.Archive
	item    statedir.Item
}

// Prepare finds the key that name stands for, and refuses unless it is retired.
// It changes nothing.
func Prepare(ctx context.Context, name string, opts Options) (*Plan, error) {
	archive := statedir.OpenArchive(opts.StateDir)
	if _, err := archive.Entries(); err != nil {
		return nil, err
	}
	entry, holders, err := find(archive, statedir.OpenSources(opts.StateDir), name)
	if err != nil {
		return nil, err
	}
	p := &Plan{Key: entry.Key.String(), Fingerprint: entry.Key.Fingerprint, opts: opts, archive: archive, entry: entry}
	if err := p.checkRetired(); err != nil {
		return nil, err
	}
	if p.Scanned = opts.Etcd != nil; p.Scanned {
		if err := p.checkNothingStored(ctx, holders); err != nil {
			return nil, err
		}
	}
	p.dateBackups()
	if err := p.findCopies(); err != nil {
		return nil, err
	}
	p.findOthers()
	return p, nil
}

func (p *Plan) dateBackups() {
	first := true
	for _, life := range p.archive.Lives() {
		if life.Key.Fingerprint != p.Fingerprint {
			continue
		}
		if first && !life.Original {
			p.NeededFrom = life.Added
		}
		if life.Retired.After(p.NeededUntil) {
			p.NeededUntil = life.Retired
		}
		first = false
	}
}

func (p *Plan) findCopies() error {
	places := map[string]place{}
	var paths []string
	for _, archive := range []*statedir.Archive{p.archive, statedir.OpenSources(p.opts.StateDir)} {
		items, err := archive.List()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, item := range items {
			path := archive.Path(item.Hash)
			places[path], paths = place{archive, item}, append(paths, path)
		}
	}
	err := filepath.WalkDir(p.opts.StateDir+"/", func(path string, d fs.DirEntry, err error) error {
		if _, listed := places[path]; err == nil && !listed && d.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	// The files that tell what the secret is go last, so that a second run can
	// finish one that was cut short.
	var telling []copyOfKey
	for _, path := range paths {
		c, held, err := p.examine(path)
		if err != nil {
			return err
		}
		if c.place = places[path]; !held {
			continue
		}
		if p.Files = append(p.Files, path); c.item.File != nil && p.holds(c.item.File.Shape()) {
			telling = append(telling, c)
		} else {
			p.copies = append(p.copies, c)
		}
	}
	p.copies = append(p.copies, telling...)
	return nil
}

// findOthers is a courtesy, so it passes over what it cannot read.
func (p *Plan) findOthers() {
	sourceDir := filepath.Dir(p.opts.Source)
	installersBackups := filepath.Join(sourceDir, "..", "backup")
	for _, dir := range []string{sourceDir, filepath.Dir(p.opts.Published), installersBackups} {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			path := filepath.Join(dir, e.Name())
			if _, held, _ := p.examine(path); held && !slices.Contains(p.Files, path) && !slices.Contains(p.Others, path) {
				p.Others = append(p.Others, path)
			}
		}
	}
}

// examine passes over a file that is gone, or that is too large to be a config.
func (p *Plan) examine(path string) (c copyOfKey, held bool, err error) {
	c.path = path
	data, err := config.ReadFile(path)
	if _, unfit := errors.AsType[*config.Error](err); unfit || errors.Is(err, fs.ErrNotExist) {
		return c, false, nil
	} else if err != nil {
		return c, false, err
	}
	if c.rest, held, err = p.entry.Erase(data); err != nil {
		return c, held, fmt.Errorf("cannot keep the other keys of %s: %w", path, err)
	}
	return c, held, nil
}

// Apply erases the key from Files, and keeps every other key that they hold.
func (p *Plan) Apply(now time.Time) error {
	if err := p.checkRetired(); err != nil {
		return err
	}
	kept := p.keptElsewhere()
	// The archive comes before the sources, so that is where the rest is kept if it can be.
	for _, c := range p.copies {
		var err error
		switch {
		case c.archive == nil:
			err = statedir.WriteFile(c.path, c.rest)
		case kept.add(c.rest):
			err = c.archive.Bury(c.item, p.entry.Key, c.rest, now)
		default:
			err = c.archive.Bury(c.item, p.entry.Key, nil, now)
		}
		if err != nil {
			return err
		}
	}
	// If the key has come back meanwhile, the daemon archives it again: it does so
	// with the published file on every pass.
	if err := p.checkRetired(); err != nil {
		return fault.Errorf("%s may have come back into use while it was being erased", p.Key).WithHint("run this again to see where")
	}
	p.Destroyed = true
	return nil
}

// keySet holds each key with the patterns that it serves.
type keySet map[slot]bool

type slot struct {
	pattern string
	key     config.Key
}

func (p *Plan) keptElsewhere() keySet {
	kept := keySet{}
	for _, f := range p.archive.Files() {
		if !slices.Contains(p.Files, p.archive.Path(f.Hash())) {
			kept.addShape(f.Shape())
		}
	}
	return kept
}

// add reports whether a file has a key that the set lacked. One that does not parse might.
func (s keySet) add(data []byte) bool {
	if f, err := config.Parse(data); err == nil {
		return s.addShape(f.Shape())
	}
	return data != nil
}

func (s keySet) addShape(shape config.Shape) (grew bool) {
	for pattern, keys := range shape.Rules {
		for _, key := range keys {
			if key != config.Plaintext && !s[slot{pattern, key}] {
				s[slot{pattern, key}], grew = true, true
			}
		}
	}
	return grew
}
