package gate

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

type diskFault string

const (
	noFault      diskFault = "no fault"
	inState      diskFault = "the state cannot be written"
	beforeRename diskFault = "the publish fails before its rename"
	afterRename  diskFault = "the publish fails after its rename"
)

// faultyDisk is a real state directory that fills up at a chosen point.
type faultyDisk struct {
	*statedir.Dir
	fault diskFault
}

func (d *faultyDisk) Save(r statedir.Record) error {
	if d.fault == inState {
		return syscall.ENOSPC
	}
	return d.Dir.Save(r)
}

func (d *faultyDisk) Publish(f *config.File) error {
	switch d.fault {
	case beforeRename:
		return syscall.ENOSPC
	case afterRename:
		return errors.Join(d.Dir.Publish(f), syscall.ENOSPC)
	default:
		return d.Dir.Publish(f)
	}
}

func TestAnApprovalToMoveAPluginLastsUntilTheFileIsReplaced(t *testing.T) {
	for fault, replaced := range map[diskFault]bool{noFault: true, inState: false, beforeRename: false, afterRename: true} {
		t.Run(string(fault), func(t *testing.T) {
			path := t.TempDir()
			open := func() *statedir.Dir {
				dir, err := statedir.Open(path, "")
				fx.Must(t, err)
				t.Cleanup(dir.Close)
				return dir
			}
			disk := &faultyDisk{Dir: open()}
			g := New(Config{Name: "cp1", Disk: disk, Now: time.Now})
			atNewEndpoint := func() *config.File {
				f, err := config.Parse([]byte(fx.File(fx.KMS("v2", "vault", fx.Plugin(t), time.Second))))
				fx.Must(t, err)
				return f
			}
			next := func(source, current *config.File) reloader.Step {
				step, err := g.Next(t.Context(), reloader.Pass{Source: (*kms.Config)(source), SourceHash: source.Hash(), Current: (*kms.Config)(current)})
				fx.Must(t, err)
				return step
			}
			first, moved := atNewEndpoint(), atNewEndpoint()
			fx.Must(t, next(first, nil).Commit(t.Context()))
			if next(moved, first).Config != nil {
				t.Fatal("the plugin moves with no approval")
			}
			_, err := g.Requests.Approve(t.Context(), moved.Hash(), []status.Allowance{status.AllowDropKey})
			fx.Must(t, err)

			step := next(moved, first)
			disk.fault = fault
			if err := step.Commit(t.Context()); errors.Is(err, syscall.ENOSPC) != (fault != noFault) {
				t.Fatalf("the commit returned %v", err)
			}
			disk.fault = noFault
			fx.Must(t, g.save())
			disk.Close()

			dir := open()
			content, err := dir.ReadPublished()
			fx.Must(t, err)
			if got := config.Hash(content.Data) == moved.Hash(); got != replaced {
				t.Errorf("replaced: %t, want %t", got, replaced)
			}
			if kept := slices.Contains(dir.Record().Approved, status.AllowDropKey); kept == replaced {
				t.Errorf("the approval is kept: %t, want %t", kept, !replaced)
			}
		})
	}
}

func TestAnApprovalDoesNotOutliveTheFirstPublish(t *testing.T) {
	dir, err := statedir.Open(t.TempDir(), "")
	fx.Must(t, err)
	t.Cleanup(dir.Close)
	g := New(Config{Name: "cp1", Disk: dir, Now: time.Now})
	source, err := config.Parse([]byte(fx.File(fx.Static("aescbc", "key1"), fx.Identity)))
	fx.Must(t, err)
	step, err := g.Next(t.Context(), reloader.Pass{Source: (*kms.Config)(source), SourceHash: source.Hash()})
	fx.Must(t, err)
	_, err = g.Requests.Approve(t.Context(), source.Hash(), []status.Allowance{status.AllowDropKey, status.AllowPlaintext})
	fx.Must(t, err)

	fx.Must(t, step.Commit(t.Context()))
	if want := []status.Allowance{status.AllowPlaintext}; !slices.Equal(g.Requests.current.Load().approved, want) {
		t.Errorf("still approved: %v, want %v", g.Requests.current.Load().approved, want)
	}
}
