package simulation

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

// disk is a state directory and a published file. It implements gate.Disk.
type disk struct {
	*machine
	content statedir.Content
	// valid is nil while the published file is absent or damaged.
	valid   *behaviour
	written int

	id      string
	record  statedir.Record
	archive []*config.File
	// archived are the keys that have ever been in the archive.
	archived [len(resources)]keys
	// logged is the last file that the history names.
	logged  string
	failing bool
}

// replace is someone other than keyturn writing the published file.
func (d *disk) replace(f *config.File) {
	d.exempt(d.behaviourOf(f))
	d.put(f)
}

func (d *disk) put(f *config.File) {
	d.written++
	d.content, d.valid = statedir.Content{Data: f.Bytes(), Stamp: strconv.Itoa(d.written), Changed: d.now}, d.behaviourOf(f)
}

// attempt makes a write that, on a failing disk, may report an error before or after it takes effect.
func (d *disk) attempt(call string, write func()) error {
	d.daemon.pause(call)
	failed := d.failing && d.chance(40)
	if !failed || d.chance(30) {
		write()
	}
	if !failed {
		return nil
	}
	d.saw("disk failure")
	d.logf("%s fails", call)
	return errFault
}

func (d *disk) PublishedPath() string { return "/published.yaml" }

func (d *disk) ReadPublished() (statedir.Content, error) {
	d.daemon.pause("ReadPublished")
	return d.content, nil
}

func (d *disk) Publish(f *config.File) error {
	defer d.daemon.pause("the end of Publish")
	return d.attempt("Publish", func() {
		if d.find(f.Hash()) == nil {
			d.fail(errUnsafe, "%s publishes a file that it has not archived", d.name)
		}
		if was := d.valid; was != nil && was.kms && slices.ContainsFunc(f.KMSEntries(), func(e config.Entry) bool {
			old, found := was.file.Shape().Find("secrets", e.Key)
			return found && old != e.Key
		}) {
			d.saw("endpoint move")
		}
		if d.record.Published == "" || !d.daemon.sealsKeys() || d.otherEtcd != nil {
			d.exempt(d.behaviourOf(f))
		}
		d.put(f)
		d.logf("PUBLISHES %v", brief{f})
		if bytes.HasPrefix(f.Bytes(), []byte("# keyturn")) {
			d.saw("marked copy")
		}
		d.check()
	})
}

func (d *disk) Put(data []byte) error {
	if slices.ContainsFunc(d.archive, func(f *config.File) bool { return bytes.Equal(f.Bytes(), data) }) || string(data) == garbage {
		return nil
	}
	return d.attempt("Put", func() {
		f := d.daemon.candidate
		if d.valid != nil && bytes.Equal(d.content.Data, data) {
			f = d.valid.file
		}
		if f == nil || !bytes.Equal(f.Bytes(), data) {
			f, _ = config.Parse(data)
		}
		d.archive = append(d.archive, f)
		for r, reads := range d.behaviourOf(f).reads {
			d.archived[r] |= reads
		}
	})
}

func (d *disk) find(hash string) *config.File {
	for _, f := range slices.Backward(d.archive) {
		if f.Hash() == hash {
			return f
		}
	}
	return nil
}

func (d *disk) Get(hash string) (*config.File, bool) {
	f := d.find(hash)
	return f, f != nil
}

func (d *disk) Shapes() (shapes []config.Shape) {
	for _, f := range d.archive {
		shapes = append(shapes, f.Shape())
	}
	return shapes
}

func (d *disk) Log(e statedir.Event) error {
	return d.attempt("Log", func() {
		if e.Kind != statedir.Approved && d.find(e.Hash) != nil {
			d.logged = e.Hash
		}
	})
}

func (d *disk) Record() statedir.Record { return viaJSON(d.record) }

func (d *disk) Save(r statedir.Record) error {
	return d.attempt("Save", func() {
		if r.Pending != nil {
			r.Pending = new(*r.Pending)
		}
		r.Tracked.Server, r.Seen = cloneServer(r.Tracked.Server), maps.Clone(r.Seen)
		r.Overwritten, r.Approved, r.Steps = slices.Clone(r.Overwritten), slices.Clone(r.Approved), slices.Clone(r.Steps)
		d.record = r
	})
}

// cloneServer shares only the shapes' rules, which never change.
func cloneServer(s plan.Server) plan.Server {
	return plan.Server{Running: slices.Clone(s.Running), Draining: slices.Clone(s.Draining)}
}

func viaJSON[T any](v T) (decoded T) {
	data, err := json.Marshal(v)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		panic(err)
	}
	return decoded
}
