package destroy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// file is one that may hold a key.
type file struct {
	path string
	data []byte
	// config is nil if the file is not one.
	config *config.File
	// archive is nil for a file that is in none.
	archive *statedir.Archive
	item    statedir.Item
}

// files are all that a machine is searched in.
type files struct {
	// own are those that keyturn has made. The archive's come first, so that is
	// where the other keys of an erased file are kept if they can be.
	own []file
	// others lie beside the source, the published file, or a config that the API
	// server read before the installer ran.
	others []file
	// unread says why some of the others are missing.
	unread []string
	// manifests say what the API server's Pod mounts: its own, or else the installer's backups of that.
	manifests []*staticpod.Manifest

	// A directory is read as an entry of its parent, which does not list it.
	read, listed places
}

// setAside is how the installer names its copy of a config, on a machine that joins anew.
var setAside = regexp.MustCompile(`^(source|published)\.\d{8}T\d{6}\.\d{3}Z`)

// search fails if one of keyturn's own files cannot be read.
func search(opts Options) (*files, error) {
	f := &files{read: places{}, listed: places{}}
	for _, archive := range []*statedir.Archive{statedir.OpenArchive(opts.StateDir), statedir.OpenSources(opts.StateDir)} {
		items, err := archive.List()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, item := range items {
			if err := f.add(&f.own, file{path: archive.Path(item.Hash), config: item.File, archive: archive, item: item}); err != nil {
				return nil, err
			}
		}
	}
	// The slash makes WalkDir follow the directory if that is a link.
	err := filepath.WalkDir(opts.StateDir+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return f.add(&f.own, file{path: path})
	})
	if err != nil {
		return nil, err
	}

	var neighbourhoods []string
	for _, path := range []string{opts.Source, opts.Published} {
		// The installer's directory has live/ and backup/, and unless the source was adopted, source/.
		backups := filepath.Join(filepath.Dir(path), "..", "backup")
		neighbourhoods = append(neighbourhoods, filepath.Dir(path), backups)
		entries, _ := os.ReadDir(backups) // addOthers reports it
		for _, entry := range entries {
			backup := filepath.Join(backups, entry.Name())
			if manifest, former := configOfManifest(backup); former != "" {
				f.manifests = append(f.manifests, manifest)
				neighbourhoods = append(neighbourhoods, filepath.Dir(former))
			} else if entry.Type().IsRegular() && setAside.MatchString(entry.Name()) {
				err = errors.Join(err, f.add(&f.own, file{path: backup}))
			}
		}
	}
	if opts.Manifest != nil {
		f.manifests = []*staticpod.Manifest{opts.Manifest}
	}
	for _, dir := range neighbourhoods {
		f.addOthers(dir)
	}
	return f, err
}

// configOfManifest returns an API server's manifest and the config that it names, which may be "".
func configOfManifest(path string) (*staticpod.Manifest, string) {
	manifest, err := staticpod.Read(path)
	if err != nil {
		return nil, ""
	}
	named, _ := manifest.EncryptionConfig()
	return manifest, named
}

// mounted returns those of paths that are a hostPath volume of their own, each with words for that volume.
func mounted(paths []string, manifests []*staticpod.Manifest) map[string]string {
	volumes := map[string]string{}
	for _, manifest := range manifests {
		for _, volume := range manifest.Pod.Spec.Volumes {
			for _, path := range paths {
				if volume.HostPath != nil && statedir.SameFile(volume.HostPath.Path, path) {
					volumes[path] = fmt.Sprintf("the volume %q in %s", volume.Name, manifest.Path)
				}
			}
		}
	}
	return volumes
}

func (f *files) addOthers(dir string) {
	if !f.listed.add(dir) {
		return
	}
	entries, err := os.ReadDir(dir)
	errs := []error{err}
	for _, entry := range entries {
		errs = append(errs, f.add(&f.others, file{path: filepath.Join(dir, entry.Name())}))
	}
	for _, err := range errs {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			f.unread = append(f.unread, "not searched: "+fault.Message(err))
		}
	}
}

// add reads a file into list. It passes over one that is gone, or that no config could be.
func (f *files) add(list *[]file, found file) (err error) {
	if !f.read.add(found.path) {
		return nil
	}
	found.data, err = config.ReadFile(found.path)
	if errors.As(err, new(*config.Error)) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if found.config == nil {
		found.config, _ = config.Parse(found.data) // anything else is searched as text
	}
	*list = append(*list, found)
	return nil
}

// places are paths with their links resolved.
type places map[string]bool

// add reports whether no earlier path has led to the same place.
func (p places) add(path string) bool {
	if resolved, err := statedir.Resolve(path); err == nil {
		path = resolved
	}
	seen := p[path]
	p[path] = true
	return !seen
}
