package daemon

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/watch"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// settleLimit bounds how long someone else may keep the published file half written.
const settleLimit = 2 * time.Second

// disk is the state directory, but lets a write to the published file end before
// the gate sees it. Were the file restored in mid-write, the rest would go to
// a file with no name, and keys in it would never be archived.
type disk struct {
	*statedir.Dir
	ctx   context.Context // the daemon's life
	file  *watch.File
	known watch.Snapshot
}

func (d *disk) ReadPublished() (statedir.Content, error) {
	if d.known.Hash != "" {
		ctx, cancel := context.WithTimeout(d.ctx, settleLimit)
		defer cancel()
		d.file.Read(ctx, d.known)
	}
	content, err := d.Dir.ReadPublished()
	d.known = watch.Snapshot{}
	if len(content.Data) > 0 {
		d.known = watch.Snapshot{Data: content.Data, Hash: config.Hash(content.Data)}
	}
	return content, err
}

func (d *disk) Publish(f *config.File) error {
	d.known = watch.Snapshot{Data: f.Bytes(), Hash: f.Hash()}
	return d.Dir.Publish(f)
}

// keepManifest copies the API server's manifest to the state directory.
func (d *daemon) keepManifest(ctx context.Context) {
	path := filepath.Join(d.StateDir, statedir.ManifestCopy)
	kept, _ := os.ReadFile(path) // none is as good as another
	data, err := os.ReadFile(d.Cluster.Options.Manifest)
	if err == nil && !bytes.Equal(data, kept) {
		err = statedir.WriteFile(path, data)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot keep a copy of the API server's manifest")
	}
}
