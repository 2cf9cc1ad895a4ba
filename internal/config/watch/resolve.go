package watch

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is where the kernel, too, gives up on a loop of symlinks.
const maxLinks = 40

// resolve walks an absolute path as the kernel would, and returns every
// directory entry that it looks up on the way, free of symlinks. Replacing any
// of them changes what the path means. The last is the file itself, or the
// first entry that is missing.
func resolve(path string) []string {
	entries := []string{"/"}
	dir := "/"
	rest := strings.Split(path, "/")
	links := 0
	for len(rest) > 0 && links <= maxLinks {
		name := rest[0]
		rest = rest[1:]
		entry := filepath.Join(dir, name) // right for "..", because dir holds no symlink
		if name == "" || name == "." || name == ".." {
			dir = entry
			continue
		}
		entries = append(entries, entry)
		info, err := os.Lstat(entry)
		if err != nil {
			break
		}
		if info.Mode().Type() != fs.ModeSymlink {
			dir = entry
			continue
		}
		target, err := os.Readlink(entry)
		if err != nil {
			break
		}
		if filepath.IsAbs(target) {
			dir = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
		links++
	}
	return entries
}
