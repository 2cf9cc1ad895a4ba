//go:build soak

package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	snapshotsOpened = "snapshots opened with the recovery key"
	openedSealed    = "snapshots: objects right, under a static key"
	openedPlain     = "snapshots: objects right, in plaintext"
	leftToKMS       = "snapshots: objects under a KMS"
)

// backups takes snapshots at random moments, as a backup job would. Each has to
// give every acknowledged value to someone who has only the recovery key.
//
// The manual allows a snapshot to lack a key after a first publish and after a
// restore of etcd. The job starts once the first key is sealed, and the campaign
// restores no etcd, so the only objects excused are those under a KMS.
type backups struct {
	c *campaign
	// latest is the path of the last snapshot, and failed whether that could not be read.
	latest string
	failed bool
	halt   func()

	binary, privateKey string
}

func startBackups(c *campaign, seed uint64) *backups {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	b := &backups{c: c, latest: filepath.Join(c.t.TempDir(), "snapshot.db"), binary: testenv.Keyturn(c.t), halt: func() { cancel(); wg.Wait() }}
	b.privateKey, _ = c.members[0].RecoveryKey()
	c.t.Cleanup(b.halt)
	random := rand.New(rand.NewPCG(^seed, 1))
	wg.Go(func() {
		for !b.failed {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Duration(random.Int64N(int64(40 * time.Second)))):
				b.takeAndOpen()
			}
		}
	})
	return b
}

func (b *backups) takeAndOpen() {
	want, err := b.c.client.valuesDuring(b.save)
	if err != nil {
		b.c.counts.add("snapshots that etcd did not give")
		return
	}
	taken := time.Since(b.c.start)
	if err := b.compare(want); err != nil {
		b.failed = true
		b.c.t.Errorf("the snapshot from %.1fs: %v", taken.Seconds(), err)
		return
	}
	b.c.counts.add(snapshotsOpened)
}

// save differs from Etcd.Snapshot in that etcd may be down, or be killed midway.
func (b *backups) save() error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	stream, err := b.c.etcd.Client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Snapshot.Close() }()
	file, err := os.Create(b.latest)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, stream.Snapshot)
	return errors.Join(err, file.Close())
}

// extract runs the command. Its error has all that the command said besides the result.
func (b *backups) extract(args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, b.binary, append([]string{"extract", "--snapshot", b.latest, "-o", "json"}, args...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	b.c.members[0].Shown(stderr.String())
	if err != nil {
		err = fmt.Errorf("keyturn extract %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return stdout, err
}

// keys returns the key that each object of the default namespace is stored under.
func (b *backups) keys() (map[object]string, error) {
	stdout, err := b.extract("--list")
	keys := map[object]string{}
	for line := range bytes.Lines(stdout) {
		var version struct{ Resource, Namespace, Name, State, Key string }
		if err := json.Unmarshal(line, &version); err != nil {
			return nil, err
		}
		if version.Namespace == "default" && version.State == "current" {
			keys[object{version.Resource, version.Name}] = version.Key
		}
	}
	return keys, err
}

func (b *backups) compare(want map[object][]string) error {
	keys, err := b.keys()
	if err != nil {
		return err
	}
	stdout, failure := b.extract("all/default", "--keys-from", b.privateKey)
	var list struct {
		Items []struct {
			Kind     string
			Metadata struct{ Name string }
			Data     struct{ Value string }
		}
	}
	if err := json.Unmarshal(stdout, &list); err != nil {
		return errors.Join(err, failure)
	}
	got := map[object]string{}
	for _, item := range list.Items {
		got[object{strings.ToLower(item.Kind) + "s", item.Metadata.Name}] = item.Data.Value
	}

	for o, values := range want {
		value, printed := got[o]
		switch key := keys[o]; {
		case key == "":
			return fmt.Errorf("it lacks %v", o)
		case !printed && isKMS(key):
			b.c.counts.add(leftToKMS)
		case !printed:
			return errors.Join(fmt.Errorf("the recovery key does not open %v, under %s", o, key), failure)
		case !slices.Contains(values, value):
			return fmt.Errorf("it has %q for %v, want one of %q", value, o, values)
		case key == "identity":
			b.c.counts.add(openedPlain)
		default:
			b.c.counts.add(openedSealed)
		}
	}
	for _, key := range keys {
		if isKMS(key) {
			return nil // for which the command has to fail
		}
	}
	return failure
}

func isKMS(key string) bool { return strings.HasPrefix(key, "kms-") }

// hasValuesInTheClear reports whether a new snapshot has one of the client's values anywhere, in free pages too.
func (c *campaign) hasValuesInTheClear() bool {
	path := filepath.Join(c.t.TempDir(), "snapshot.db")
	c.etcd.Snapshot(path)
	data, err := os.ReadFile(path)
	fx.Must(c.t, errors.Join(err, os.Remove(path)))
	// A Secret stores the value, and a ConfigMap its base64.
	return bytes.Contains(data, []byte(valuePrefix)) || bytes.Contains(data, []byte(encode(valuePrefix)))
}
