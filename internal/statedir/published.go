package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Content is the published file at one moment. A missing file has no Data.
type Content struct {
	Data []byte
	// Stamp changes whenever the file is written or replaced.
	Stamp string
	// Changed is no earlier than the moment that Data appeared at the path.
	Changed time.Time
}

// PublishedPath returns where the published file is.
func (d *Dir) PublishedPath() string { return d.published }

// ReadPublished reads the published file.
func (d *Dir) ReadPublished() (Content, error) {
	data, err := config.ReadFile(d.published)
	// The stamp is taken second, so that it is never older than the data.
	info, statErr := os.Stat(d.published)
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
		return Content{}, nil
	case statErr != nil:
		return Content{}, statErr
	case err != nil && (!info.Mode().IsRegular() || info.Size() > 0):
		return Content{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	d.remember(accessOf(info))
	changed := time.Unix(stat.Ctim.Unix())
	return Content{data, fmt.Sprintf("%d@%d", stat.Ino, changed.UnixNano()), changed}, nil
}

// Publish replaces the published file. If that has been deleted, it gets the
// owner and mode that it had, which the API server may need.
func (d *Dir) Publish(f *config.File) error {
	return writeFile(d.published, f.Bytes(), writeOptions{ifNew: d.access, tighten: d.mayTighten()})
}
