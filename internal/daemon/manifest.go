package daemon

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/statedir"
)

// FollowManifest takes from the API server's manifest what the flags left out.
func (c *Config) FollowManifest(drainGiven bool) (err error) {
	m := c.Cluster.Manifest
	if value, ok := m.Flag("request-timeout"); ok && !drainGiven {
		timeout, _ := time.ParseDuration(value) // the API server would not have started
		c.Drain = max(c.Drain, timeout)
	}
	if c.Publish == "" {
		c.Publish, err = m.EncryptionConfig()
	}
	return err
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
