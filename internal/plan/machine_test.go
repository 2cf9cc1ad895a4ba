package plan_test

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// machine is what a daemon remembers between decisions.
type machine struct {
	plan.Member
	source, published     *config.File
	overwritten, archived []*config.File
	approved              []status.Allowance
}

func (m *machine) setSource(f *config.File) { m.source, m.SourceHash, m.approved = f, f.Hash(), nil }

func (m *machine) publish(f *config.File) {
	m.published, m.overwritten = f, nil
	m.archived, m.Running = append(m.archived, f), append(m.Running, f.Shape())
}

// overwrite is a publish by someone else.
func (m *machine) overwrite(f *config.File) {
	overwritten := append(m.overwritten, m.published)
	m.publish(f)
	m.overwritten = overwritten
}

// confirm has the API server show that it runs the published file.
func (m *machine) confirm() {
	if last := len(m.Running) - 1; last > 0 {
		for _, shape := range m.Running[:last] {
			if !plan.SameWriteKeys(shape, m.Running[last]) {
				m.Draining = append(m.Draining, shape)
			}
		}
		m.Running = m.Running[last:]
	}
}

func (m *machine) input(all []*machine) plan.Input {
	in := plan.Input{Source: m.source, Published: m.published, Overwritten: m.overwritten, Approved: m.approved, Self: m.Member}
	for _, f := range m.archived {
		in.Archived = append(in.Archived, f.Shape())
	}
	for _, peer := range all {
		if peer != m && peer.published != nil {
			in.Peers = append(in.Peers, peer.Member)
		}
	}
	return in
}

// trials tries every pair of KMS providers of one name that the machines know.
func trials(all []*machine, try func(reader, writer config.Entry) (passed, tried bool)) map[plan.Trial]bool {
	results := map[plan.Trial]bool{}
	for _, reader := range all {
		for _, writer := range all {
			for _, r := range reader.kmsEntries() {
				for _, w := range writer.kmsEntries() {
					if r.Key.Named() != w.Key.Named() {
						continue
					}
					if passed, tried := try(r, w); tried {
						results[plan.Trial{Reader: reader.Name, Writer: writer.Name, ReaderKey: r.Key, WriterKey: w.Key}] = passed
					}
				}
			}
		}
	}
	return results
}

func (m *machine) kmsEntries() []config.Entry {
	var entries []config.Entry
	for _, f := range append([]*config.File{m.source}, m.archived...) {
		if f == nil {
			continue
		}
		for _, e := range f.KMSEntries() {
			if !slices.Contains(entries, e) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}
