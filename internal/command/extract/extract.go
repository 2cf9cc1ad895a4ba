// Package extract takes objects out of an etcd snapshot, in a form that another
// cluster accepts. It is the only part of keyturn that shows their content.
package extract

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Options says what to extract, with which keys, and how to print it.
type Options struct {
	Wanted Selection
	// Configs and Secrets are as scan.Options has Spares and Secrets.
	Configs, Secrets []*config.File
	// Revision is the moment to read; 0 is the snapshot's last.
	Revision int64
	// Deleted reads what had been deleted by then, instead of what existed.
	Deleted bool
	// Verbatim prints objects as they were stored, which is not safe to create.
	Verbatim bool
	JSON     bool
}

// Run prints each object as soon as it has read it. It fails if the snapshot has
// no such object, but not for an object that it cannot read: see Result.Err.
func Run(ctx context.Context, snapshot *scan.Snapshot, out io.Writer, opts Options) (*Result, error) {
	if _, last := snapshot.Revisions(); opts.Revision > last {
		return nil, fault.Errorf("the snapshot ends at revision %d", last).WithHint("--list shows the revisions that it has")
	}
	e := &extraction{Options: opts, scheme: newScheme(), printer: newPrinter(out, opts.JSON), result: newResult(snapshot, opts)}
	if err := cmp.Or(e.run(ctx, snapshot), e.printer.close()); err != nil {
		return nil, err
	}
	if r := e.result; r.Printed+r.failed+r.Derived == 0 {
		return nil, nothingFound(snapshot, opts, r.AlsoDeleted)
	}
	return e.result, nil
}

type extraction struct {
	Options
	scheme  *runtime.Scheme
	printer *printer
	result  *Result
	// filter is set for a whole namespace.
	filter *namespaceFilter
}

func (e *extraction) run(ctx context.Context, snapshot *scan.Snapshot) error {
	if !e.Deleted {
		for _, n := range snapshot.At(e.Revision, true).Count(e.Wanted.Has) {
			e.result.AlsoDeleted += n
		}
	}
	view := snapshot.At(e.Revision, e.Deleted)
	parts := []Selection{e.Wanted}
	if e.Wanted.Resource == All {
		parts = partsOfNamespace(e.Wanted.Within, view.Count(e.Wanted.Has))
		e.filter = &namespaceFilter{namespace: e.Wanted.Within, selecting: map[string]bool{}}
	}
	revealer, err := view.NewRevealer(e.Configs, e.Secrets)
	if err != nil {
		return err
	}
	defer revealer.Close()
	for _, part := range parts {
		if err := revealer.Reveal(ctx, part.Resource, part.Within, e.add); err != nil {
			return err
		}
	}
	return nil
}

// add returns only the errors that end the run.
func (e *extraction) add(found scan.Revealed) error {
	if e.filter != nil && !e.Verbatim && slices.Contains(alwaysDerived, found.Resource) {
		e.result.Derived++
		return nil
	}
	if e.Verbatim && errors.Is(found.Err, scan.ErrZeroed) && found.Content != nil {
		found.Err = nil
	}
	if found.Err != nil {
		e.result.fail(found.Object, found.Err)
		return nil //nolint:nilerr // one object's failure is in the result
	}
	object, err := decode(e.scheme, found.Content)
	if err == nil && e.result.damaged && (object.GetName() != found.Name || object.GetNamespace() != found.Namespace) {
		err = errMalformed
	}
	switch {
	case err != nil:
		e.result.fail(found.Object, err)
		return nil
	case e.filter != nil && found.Resource == "persistentvolumes" && !e.filter.hasVolume(object, e.Deleted):
		return nil
	case e.filter != nil && !e.Verbatim && e.filter.isDerived(found.Resource, object):
		e.result.Derived++
		return nil
	}
	if !e.Verbatim {
		e.result.noteChanges(found.Resource, object)
		upgrade(found.Resource, object)
		makePortable(found.Resource, object)
	}
	err = e.printer.print(object, e.Wanted.names(found.Namespace, found.Name))
	if errors.Is(err, errUnprintable) {
		e.result.fail(found.Object, err)
		return nil
	}
	e.result.succeed(found)
	return err
}

func nothingFound(snapshot *scan.Snapshot, opts Options, deleted int) error {
	first, _ := snapshot.Revisions()
	switch {
	case deleted > 0:
		return fault.Errorf("%s was deleted, but the snapshot's history still has %s", opts.Wanted, text.Count(deleted, "object")).
			WithHint("to print what was deleted, pass --deleted")
	case opts.Deleted || (opts.Revision > 0 && opts.Revision < first):
		return fault.Errorf("the snapshot's history has no such %s; it goes back to revision %d", opts.Wanted, first).
			WithHint("an API server discards history after 5 to 10 minutes, so try an earlier backup")
	case snapshot.Condition().Gaps > 0:
		return fault.Errorf("what is whole of the snapshot holds no %s", opts.Wanted).WithHint("it may have been in a damaged part; try another backup")
	}
	return fault.Errorf("the snapshot holds no %s", opts.Wanted).
		WithHint(`give a namespaced object as RESOURCE/NAMESPACE/NAME; "keyturn extract --list --snapshot FILE" shows what there is`)
}
