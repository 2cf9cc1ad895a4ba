// Package keysearch finds the configs among whatever files are left of a
// cluster, for someone who no longer knows which has the keys.
package keysearch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// maxFiles bounds the search of one folder.
const maxFiles = 50_000

// Found is a list of different configs. The zero value is empty.
type Found struct {
	Files []*config.File
	// Skipped says why each file that may hold keys could not be used. One that
	// was not asked for by name, and is plainly something else, is left out.
	Skipped []error

	places map[string]Place // by hash
}

// Place is where a config was found.
type Place struct {
	Path string
	// Archived is set for a file in a state directory's archive.
	Archived bool
}

// Place returns where the config with this hash was first found.
func (f *Found) Place(hash string) Place { return f.places[hash] }

// Add appends a config, unless the list has it.
func (f *Found) Add(file *config.File, place Place) {
	if _, ok := f.places[file.Hash()]; ok {
		return
	}
	if f.places == nil {
		f.places = map[string]Place{}
	}
	f.Files, f.places[file.Hash()] = append(f.Files, file), place
}

// AddArchive appends the configs that a state directory has archived, newest first.
func (f *Found) AddArchive(stateDir string) error {
	archive := statedir.OpenArchive(stateDir)
	if _, err := archive.Entries(); err != nil {
		return err
	}
	items, err := archive.List()
	for _, item := range slices.Backward(items) {
		if path := archive.Path(item.Hash); item.File != nil {
			f.Add(item.File, Place{Path: path, Archived: true})
		} else {
			f.try(path) // a copy that has changed on its way here may still have its keys
		}
	}
	return err
}

// AddPath appends the config at path, or all those below it, newest first. It
// follows links to files, and no link to a folder but path itself.
func (f *Found) AddPath(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		file, err := config.Open(path)
		f.addOrSkip(file, path, err)
		return nil
	}
	files, err := f.list(ctx, path)
	if err != nil {
		return err
	}
	slices.SortStableFunc(files, func(a, b candidate) int { return b.info.ModTime().Compare(a.info.ModTime()) })
	for _, file := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		f.try(file.path)
	}
	return nil
}

type candidate struct {
	path string
	info fs.FileInfo
}

func (f *Found) list(ctx context.Context, dir string) (files []candidate, err error) {
	// The slash makes WalkDir follow dir if that is a link.
	err = filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, err error) error {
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
	return files, err
}

// try adds a file that was come across, and need not be a config.
func (f *Found) try(path string) {
	file, err := config.Open(path)
	if errors.As(err, new(*config.Error)) {
		// It cannot be read if it is too large, or no regular file.
		if data, _ := config.ReadFile(path); !config.Resembles(data) {
			return
		}
	}
	f.addOrSkip(file, path, err)
}

func (f *Found) addOrSkip(file *config.File, path string, err error) {
	if err != nil {
		f.Skipped = append(f.Skipped, err)
		return
	}
	f.Add(file, Place{Path: path})
}
