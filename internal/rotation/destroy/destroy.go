// Package destroy erases a retired key from the files that keyturn has made on one
// machine. It is the only way in which keyturn loses a key.
package destroy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Options says where a machine keeps its files.
type Options struct {
	StateDir, Source, Published string
	// Shared, if set, is this machine's copy of the cluster's newest source.
	Shared string
	// Etcd, if set, must hold nothing that needs the key.
	Etcd *etcd.Client
	// Manifest, if set, is the API server's.
	Manifest *staticpod.Manifest
}

// Plan is what destroying a key takes, and costs.
type Plan struct {
	Key         string `json:"key"`
	Fingerprint string `json:"fingerprint"`
	// Backups taken between NeededFrom and NeededUntil may need the key. Either is
	// left out if the history does not tell.
	NeededFrom  time.Time `json:"neededFrom,omitzero"`
	NeededUntil time.Time `json:"neededUntil,omitzero"`
	// Files are keyturn's own that hold the key: those in the state directory, and
	// the configs that the installer has set aside.
	Files []string `json:"files"`
	// Others hold it too, and are the operator's to delete.
	Others []string `json:"otherFiles,omitempty"`
	// Mounted are those of Others that the API server's Pod mounts as single files,
	// each with the volume that does so. The Pod does not start without them.
	Mounted map[string]string `json:"mounted,omitempty"`
	// Scanned is set if etcd was seen to hold nothing that needs the key.
	Scanned bool `json:"scanned"`
	// Unsealed counts the records of the key that were deleted from etcd.
	Unsealed int `json:"unsealed,omitempty"`
	// Destroyed is set once no file that was searched holds the key.
	Destroyed bool `json:"destroyed"`
	// Warnings name the places that could not be searched.
	Warnings []string `json:"warnings,omitempty"`

	opts    Options
	archive *statedir.Archive
	entry   config.Entry
	copies  []copyOfKey
	// holders are the configs with the key, the operator's included.
	holders []*config.File
}

// copyOfKey is one of keyturn's own files that holds the key.
type copyOfKey struct {
	file
	// rest is the file without the key.
	rest []byte
	// namesKey is set if the file has the secret as a key, and not just in a comment.
	namesKey bool
}

// Prepare finds the key that name stands for, and refuses unless it is retired.
// It changes nothing. The plan for a key that is gone already is Destroyed.
func Prepare(ctx context.Context, name string, opts Options) (*Plan, error) {
	p := &Plan{Files: []string{}, opts: opts, archive: statedir.OpenArchive(opts.StateDir)}
	if _, err := p.archive.Entries(); err != nil {
		return nil, fault.Unknown(err)
	}
	files, err := search(opts)
	if err != nil {
		return nil, fault.Unknown(err)
	}
	lives := p.archive.Lives()
	entry, gone, err := find(name, files, lives)
	if err != nil {
		return nil, err
	}
	p.entry, p.Warnings = entry, files.unread
	p.Key, p.Fingerprint = entry.Key.String(), entry.Key.Fingerprint
	p.dateBackups(lives)
	if gone {
		if err := p.checkRecordsUnneeded(ctx, lives); err != nil {
			return nil, err
		}
		p.Destroyed = true
		return p, nil
	}
	if err := p.checkRetired(); err != nil {
		return nil, err
	}
	if err := p.findCopies(files); err != nil {
		return nil, err
	}
	if opts.Etcd != nil && len(p.Files)+len(p.Others) > 0 {
		if p.Scanned, err = p.checkNothingStored(ctx); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Plan) dateBackups(lives []statedir.Life) {
	first := true
	for _, life := range lives {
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

func (p *Plan) findCopies(files *files) error {
	for _, f := range files.own {
		rest, held, err := p.entry.Erase(f.data)
		if err != nil {
			return fmt.Errorf("cannot keep the other keys of %s: %w", f.path, err)
		}
		if held {
			p.Files = append(p.Files, f.path)
			p.copies = append(p.copies, copyOfKey{file: f, rest: rest, namesKey: p.isIn(f)})
		}
	}
	for _, f := range files.others {
		if _, held, _ := p.entry.Erase(f.data); held { // what would be left of it does not matter
			p.Others = append(p.Others, f.path)
		}
	}
	p.Mounted = mounted(p.Others, files.manifests)
	for _, f := range slices.Concat(files.own, files.others) {
		if p.isIn(f) {
			p.holders = append(p.holders, f.config)
		}
	}
	return nil
}

func (p *Plan) isIn(f file) bool { return f.config != nil && p.holds(f.config.Shape()) }

// Apply erases the key from Files, and keeps every other key that they hold.
func (p *Plan) Apply(now time.Time) error {
	if p.Destroyed {
		return nil
	}
	if err := p.checkRetired(); err != nil {
		return err
	}
	kept := p.keptElsewhere()
	// The files that name the key go last: a second run needs one of them to find the
	// secret, and so to finish a run that was cut short.
	for _, namesKey := range []bool{false, true} {
		for _, c := range p.copies {
			if c.namesKey != namesKey {
				continue
			}
			if err := p.erase(c, kept, now); err != nil {
				return fault.Errorf("%s was erased only in part: %w", p.Key, err).WithHint("mend that, and run this again")
			}
		}
	}
	// If the key has come back meanwhile, the daemon archives it again: it does so
	// with the published file on every pass.
	if err := p.checkRetired(); err != nil {
		return fault.Errorf("%s may have come back into use while it was being erased", p.Key).WithHint("run this again to see where")
	}
	p.Destroyed = len(p.Others) == 0
	return nil
}

// Unseal deletes the key's sealed records from etcd, once Apply has erased it here.
// A member that still has the key seals it again.
func (p *Plan) Unseal(ctx context.Context) error {
	if p.opts.Etcd == nil {
		return nil
	}
	store, err := ledger.NewStore(p.opts.Etcd)
	if err != nil {
		return nil //nolint:nilerr // no daemon runs on such a prefix
	}
	unlock, err := p.archive.Lock(ctx)
	if err == nil {
		defer unlock()
		p.Unsealed, err = recovery.Unseal(ctx, store.Places(), p.Fingerprint)
	}
	if err != nil {
		return fault.Unknown(fault.Errorf("%s is erased here, but may still be sealed in etcd: %w", p.Key, err).WithHint("run this again"))
	}
	return nil
}

// CheckGone fails if Apply has had to leave the key in some file.
func (p *Plan) CheckGone() error {
	if p.Destroyed {
		return nil
	}
	hint := "delete each, or take the key out of it"
	if len(p.Mounted) > 0 {
		hint = "empty each, or take the key out of it, and delete none that the API server's Pod mounts"
	}
	return fault.Errorf("%s is in none of keyturn's own files now, but still in %s", p.Key, text.Count(len(p.Others), "other file")).
		WithHint("%s; until then the key is not destroyed. Keep any other key in them that a backup needs", hint)
}

func (p *Plan) erase(c copyOfKey, kept keySet, now time.Time) error {
	switch {
	case c.archive == nil:
		return statedir.WriteFile(c.path, c.rest)
	case kept.add(c.rest):
		return c.archive.Bury(c.item, p.entry.Key, c.rest, now)
	}
	return c.archive.Bury(c.item, p.entry.Key, nil, now)
}

// keySet holds each key with the patterns that it serves.
type keySet map[keyUse]bool

type keyUse struct {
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
		return s.addShape(f.Shape()) || f.HasUnusedSecret()
	}
	return data != nil
}

func (s keySet) addShape(shape config.Shape) (grew bool) {
	for pattern, keys := range shape.Rules {
		for _, key := range keys {
			if key != config.Plaintext && !s[keyUse{pattern, key}] {
				s[keyUse{pattern, key}], grew = true, true
			}
		}
	}
	return grew
}
