package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// memory is a record.DeleteKV. The end-to-end tests have the real one.
type memory struct {
	records map[string]ledger.Record
	writes  int64
	outage  error
}

func newMemory() *memory { return &memory{records: map[string]ledger.Record{}} }

func (m *memory) List(_ context.Context, prefix string) ([]ledger.Record, error) {
	all := slices.Collect(maps.Values(m.records))
	return slices.DeleteFunc(all, func(r ledger.Record) bool { return !strings.HasPrefix(r.Name, prefix) }), m.outage
}

func (m *memory) Put(_ context.Context, name string, data []byte, revision int64) (int64, error) {
	if m.records[name].Revision != revision {
		return 0, ledger.ErrConflict
	}
	m.writes++
	m.records[name] = ledger.Record{Name: name, Data: data, Revision: m.writes}
	return m.writes, nil
}

func (m *memory) Get(_ context.Context, name string) (ledger.Record, error) {
	return m.records[name], m.outage
}

func (m *memory) Delete(_ context.Context, r ledger.Record) error {
	delete(m.records, r.Name)
	return nil
}

func in(m *memory, resources ...string) ledger.Place {
	return ledger.Place{DeleteKV: m, Resources: resources}
}

func (m *memory) opens(p pair) string {
	var opened Opened
	for _, r := range m.records {
		opened.Add(r.Data, []age.Identity{p.private})
	}
	return strings.Join(slices.Sorted(slices.Values(names(opened.Keys))), " ")
}

func parseBlocks(t *testing.T, blocks ...string) *config.File {
	f, err := config.Parse([]byte(fx.Header + strings.Join(blocks, "")))
	fx.Must(t, err)
	return f
}

func TestEachEtcdGetsTheKeysOfItsResources(t *testing.T) {
	first, second := newPair(), newPair()
	main, events, apps := newMemory(), newMemory(), newMemory()
	s := Sealer{[]Recipient{first.Recipient, second.Recipient}, []ledger.Place{in(main), in(events, "events"), in(apps, "*.apps")}}
	_, err := s.Seal(t.Context(), KeysOf(parseBlocks(t,
		fx.Block("secrets", fx.Static("aescbc", "a")), fx.Block("deployments.apps", fx.Static("aescbc", "b")), fx.Block("*.", fx.Static("aescbc", "c")))))
	fx.Must(t, err)
	for _, p := range []pair{first, second} {
		fx.Equal(t, "main", main.opens(p), "aescbc/a aescbc/b aescbc/c")
		fx.Equal(t, "events", events.opens(p), "aescbc/c")
		fx.Equal(t, "apps", apps.opens(p), "aescbc/b")
	}
}

func TestOnlyAnUnsoundRecordIsWrittenAgain(t *testing.T) {
	own, store := newPair(), newMemory()
	s := Sealer{[]Recipient{own.Recipient}, []ledger.Place{in(store)}}
	here, there := KeysOf(parse(t, "a", "b")), KeysOf(parseBlocks(t, fx.Block("configmaps", fx.Static("aescbc", "a"))))
	writesOf := func(keys []Key) int64 {
		before := store.writes
		_, err := s.Seal(t.Context(), keys)
		fx.Must(t, err)
		return store.writes - before
	}
	fx.Equal(t, "writes at first", writesOf(here), 2)
	fx.Equal(t, "writes of a member with another resource", writesOf(there), 1)
	fx.Equal(t, "writes once they agree", writesOf(here)+writesOf(there), 0)

	a, b := recordName(here[0].Key, own.Fingerprint), recordName(here[1].Key, own.Fingerprint)
	for what, data := range map[string][]byte{
		"another key's": store.records[b].Data, "another recipient's": must(seal(here[0].Entry, nil, newPair().Recipient)),
		"cut short": store.records[a].Data[:100], "claims to be newer": []byte(`{"version":2}`),
	} {
		must(store.Put(t.Context(), a, data, store.records[a].Revision))
		fx.Equal(t, "writes for a record that is "+what, writesOf(here), 1)
		fx.Equal(t, "keys", store.opens(own), "aescbc/a aescbc/b")
	}
}

func TestOnlyAPromotionIsHeld(t *testing.T) {
	own, main, events := newPair(), newMemory(), newMemory()
	s := Sealer{[]Recipient{own.Recipient}, []ledger.Place{in(main), in(events, "events")}}
	prove := func(from, to *config.File) *status.Cause {
		return s.Prove(t.Context(), plan.Input{Published: from}, &plan.Step{File: to})
	}
	main.outage = errors.New("etcd is away")
	fx.Equal(t, "a first file", prove(nil, parse(t, "a")), nil)
	fx.Equal(t, "a reader", prove(parse(t, "a"), parse(t, "a", "b")), nil)
	fx.Equal(t, "a retirement", prove(parse(t, "a", "b"), parse(t, "a")), nil)
	fx.Contains(t, fmt.Sprint(prove(parse(t, "a", "b"), parse(t, "b", "a"))), "etcd is away")

	main.outage, events.outage = nil, main.outage
	fx.Equal(t, "a promotion", prove(parse(t, "a", "b"), parse(t, "b", "a")), nil)
	fx.Equal(t, "keys sealed by then", main.opens(own), "aescbc/b")
	further := parseBlocks(t, fx.Block("secrets", fx.Static("aescbc", "b")), fx.Block("events", fx.Static("aescbc", "b"), fx.Identity))
	fx.Equal(t, "a write key for a further resource", prove(parse(t, "b"), further).Reason, status.KeyUnsealed)
}

func TestHoldings(t *testing.T) {
	store, members := newMemory(), []string{"cp1", "cp2", "cp3", "old"}
	share := func(member string, keys ...string) Holdings {
		return must(ShareHoldings(t.Context(), store, member, KeysOf(parse(t, keys...))))
	}
	share("cp1", "d", "c", "b", "a")
	share("cp2", "d", "c", "b")
	share("gone", "z")
	h := share("cp3", "c")
	sample, err := heldFormat.Decode(fx.JSONSample(t, "format1/held.json", store.records[HeldRecords+"cp3"].Data))
	fx.Must(t, err)
	fx.Same(t, "the sample's keys", sample.Keys, parse(t, "c").Shape().Keys("secrets"))
	fx.Same(t, "scarce keys", h.Scarce(members, parse(t, "d").Shape()), map[string][]string{"cp1": {"aescbc/a"}, "cp1, cp2": {"aescbc/b"}})
	fx.Same(t, "keys that go with cp1", h.OnlyWith("cp1", members), []string{"aescbc/a"})
	fx.Equal(t, "keys that go with cp2", len(h.OnlyWith("cp2", members)), 0)

	must(Sealer{[]Recipient{newPair().Recipient}, []ledger.Place{in(store)}}.Seal(t.Context(), KeysOf(parse(t, "a"))))
	fx.Equal(t, "keys that go with cp1 once they are sealed", len(share("cp3", "c").OnlyWith("cp1", members)), 0)
}
