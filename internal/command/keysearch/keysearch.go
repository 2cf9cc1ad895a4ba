// Package keysearch finds the keys among whatever files are left of a cluster,
// for someone who no longer knows which file has them.
package keysearch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/unpack"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// maxFiles bounds the search of one folder.
const maxFiles = 50_000

// Found is what a search has come across. The zero value is empty. Close it after use.
type Found struct {
	// Files are the different configs.
	Files []*config.File
	// Secrets are texts outside any config that could be a key. Each is wrapped
	// in a config of its own, whose names mean nothing.
	Secrets []*config.File
	// Identities are the private age and SSH keys in files that were named themselves.
	Identities []age.Identity
	// Snapshots are those in files that were named as places to look for keys.
	// Of a damaged one, they have what is whole.
	Snapshots []*scan.Snapshot
	// Openings say what the Identities have opened, and where. Those keys are among Files.
	Openings []Opening
	// Skipped says why each file that may hold keys could not be used. It leaves out
	// the files of a folder that plainly hold none.
	Skipped []error

	// Passphrase asks for the passphrase of a file. If it is nil, none is known.
	Passphrase func(path string) ([]byte, error)
	// MaxUnpacked is unpack.Options.MaxBytes.
	MaxUnpacked int64

	places map[string]Place // by hash
	// sightings counts the keys that were come across, new or not.
	sightings int
}

// Place is where a config or a secret was found.
type Place struct {
	// Path is for people. It goes on inside an archive, and ends in a line number inside a file.
	Path string
	// Archived is set for a file in a state directory's archive.
	Archived bool
	// Bare is set for one of Found.Secrets.
	Bare bool
	// Sealed is set for a key from a sealed record. Anyone may have made that.
	Sealed bool
}

// Place returns where the config with this hash was first found.
func (f *Found) Place(hash string) Place { return f.places[hash] }

// Add appends a config, unless the list has it.
func (f *Found) Add(file *config.File, place Place) {
	f.sightings++
	if _, ok := f.places[file.Hash()]; ok {
		return
	}
	if f.places == nil {
		f.places = map[string]Place{}
	}
	f.places[file.Hash()] = place
	if place.Bare {
		f.Secrets = append(f.Secrets, file)
	} else {
		f.Files = append(f.Files, file)
	}
}

// Close releases the Snapshots.
func (f *Found) Close() {
	for _, snapshot := range f.Snapshots {
		_ = snapshot.Close() // it was only read
	}
}

// AddArchive appends the configs that a state directory has archived, newest first.
func (f *Found) AddArchive(ctx context.Context, stateDir string) error {
	archive := statedir.OpenArchive(stateDir)
	if _, err := archive.Entries(); err != nil {
		return err
	}
	items, err := archive.List()
	for _, item := range slices.Backward(items) {
		if path := archive.Path(item.Hash); item.File != nil {
			f.Add(item.File, Place{Path: path, Archived: true})
		} else {
			f.addUnnamed(ctx, path) // a copy that has changed on its way here may still have its keys
		}
	}
	return err
}

// AddPaths searches the files and folders that someone has named. A private key
// among them opens the others, in whatever order they come.
func (f *Found) AddPaths(ctx context.Context, paths ...string) error {
	var folders, sealed []string
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil && recovery.IsPrivate(path) { // the error would quote it
			return fault.Errorf("the value must name a file, and looks like a private key").WithHint("save the key in a file, and name that")
		}
		if err != nil {
			return err
		}
		if info.IsDir() {
			folders = append(folders, path)
		} else if err := f.addNamed(ctx, path); errors.Is(err, unpack.ErrSealed) {
			sealed = append(sealed, path)
		} else if err != nil {
			return err
		}
	}
	for _, path := range sealed {
		if err := f.addNamed(ctx, path); errors.Is(err, unpack.ErrSealed) {
			f.Skipped = append(f.Skipped, err)
		} else if err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if err := f.addFolder(ctx, folder); err != nil {
			return err
		}
	}
	for _, snapshot := range f.Snapshots {
		if len(f.Identities) == 0 {
			f.skip(snapshot.Name(), errors.New("the keys in a snapshot are sealed; name the private recovery key too"))
		}
		f.skip(snapshot.Name(), f.OpenSealed(snapshot))
	}
	return nil
}

// addFolder searches every file below dir, newest first. It follows links to
// files, and no link to a folder but dir itself.
func (f *Found) addFolder(ctx context.Context, dir string) error {
	type candidate struct {
		path string
		info fs.FileInfo
	}
	var files []candidate
	// The slash makes WalkDir follow dir if that is a link.
	err := filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			f.Skipped = append(f.Skipped, err)
		} else if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			files = append(files, candidate{path, info})
		}
		if len(files) > maxFiles {
			return fault.Errorf("%s has more than %d files", dir, maxFiles).WithHint("name a folder inside it")
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(files, func(a, b candidate) int { return b.info.ModTime().Compare(a.info.ModTime()) })
	for _, file := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		f.addUnnamed(ctx, file.path)
	}
	return nil
}

func (f *Found) skip(path string, err error) {
	if err != nil {
		f.Skipped = append(f.Skipped, fmt.Errorf("%s: %w", path, err))
	}
}
