package share

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// atSecond returns three members that have gone from source "one" to "two".
func atSecond(t testing.TB) (w *world, cp1, cp2, cp3 *machine) {
	w = newWorld(t, "one", "one", "one")
	w.settle()
	w.machines[0].edit("two")
	w.settle()
	w.allHave("two")
	return w, w.machines[0], w.machines[1], w.machines[2]
}

func (w *world) allHave(source string) {
	w.t.Helper()
	for _, m := range w.machines {
		fx.Equal(w.t, "source of "+m.name, m.source, source)
		fx.Equal(w.t, "published file of "+m.name, m.published, source)
		fx.Equal(w.t, "faults of "+m.name, m.faults(), "[]")
	}
}

func TestConflicts(t *testing.T) {
	conflicts := []struct {
		standing    Standing
		local, says string
		cause       func(w *world, cp1, cp2, cp3 *machine)
	}{
		{Concurrent, "mine", "an edit of generation 2, and the cluster has gone on to generation 3, from cp1", func(_ *world, cp1, _, cp3 *machine) {
			cp1.edit("theirs")
			cp3.edit("mine")
		}},
		{PutBack, "one", "put back to generation 1", func(_ *world, _, _, cp3 *machine) { cp3.edit("one") }},
		{Unrelated, "mine", "differs from the cluster's", func(_ *world, _, _, cp3 *machine) {
			cp3.state = nil
			cp3.edit("mine")
			cp3.start()
		}},
		{Forked, "mine", "after a restore", func(w *world, cp1, _, cp3 *machine) {
			backup := w.etcd.clone()
			cp3.edit("mine")
			cp3.pass()
			w.etcd, w.oracle.rewound, w.now = backup, true, w.now.Add(time.Hour)
			cp1.edit("theirs")
		}},
	}
	for _, c := range conflicts {
		for _, side := range []Side{Local, Cluster} {
			t.Run(fmt.Sprint(c.standing, "/", side), func(t *testing.T) {
				w, cp1, cp2, cp3 := atSecond(t)
				c.cause(w, cp1, cp2, cp3)
				w.settle()
				fx.Equal(t, "standing", cp3.standing(), c.standing)
				fx.Equal(t, "source", cp3.source, c.local)

				cp3.start() // the hold needs no etcd
				hold := cp3.member.View().Hold(hashOf(c.local))
				fx.Equal(t, "reason", hold.Reason, status.SourceConflict)
				fx.Contains(t, hold.Message, c.says)

				want := map[Side]string{Local: c.local, Cluster: cp1.source}[side]
				fx.Must(t, cp3.take(side))
				cp3.start()
				w.settle()
				w.allHave(want)
			})
		}
	}
}

func TestAChoiceEndsWhenEitherFileChanges(t *testing.T) {
	w, cp1, _, cp3 := atSecond(t)
	cp3.edit("one")
	fx.Must(t, cp3.take(Cluster))
	cp3.edit("typo")
	w.settle()
	fx.Equal(t, "source", cp3.source, "typo")

	cp3.edit("one")
	w.settle()
	fx.Equal(t, "standing", cp3.standing(), PutBack)

	fx.Must(t, cp3.take(Local))
	cp1.edit("three")
	w.settle()
	fx.Equal(t, "standing", cp3.standing(), PutBack)
}

func TestAStalePlaybookOnEveryMachineCanBeUndone(t *testing.T) {
	w, _, _, _ := atSecond(t)
	for _, m := range w.machines {
		m.edit("one")
	}
	w.settle()
	for _, m := range w.machines {
		fx.Equal(t, "published", m.published, "two")
		fx.Must(t, m.take(Cluster))
	}
	w.settle()
	w.allHave("two")
}

func TestOnlyANewMachineGetsASourceUnasked(t *testing.T) {
	w := newWorld(t, "one", "", "one")
	w.settle()
	w.allHave("one")
	cp3 := w.machines[2]
	cp3.edit("")
	w.settle()
	fx.Equal(t, "source", cp3.source, "")
	fx.Contains(t, cp3.faults(), "--take=cluster")
}

func TestAGenerationOnALostMachineIsNoDeadEnd(t *testing.T) {
	w, cp1, cp2, _ := atSecond(t)
	cp1.edit("three")
	cp1.pass()
	w.machines = w.machines[1:]
	w.settle()
	fx.Contains(t, cp2.faults(), "generation 3, from cp1, has not arrived", "--take=local")
	fx.Must(t, cp2.take(Local))
	w.settle()
	w.allHave("two")
}

func TestBadRecordsChangeNoFile(t *testing.T) {
	keys := map[string]recordKind{"chain": chainKind, "member/cp1": memberKind, "envelope/cp2": envelopeKind}
	for key, kind := range keys {
		for name, c := range map[string]struct {
			flaw  Flaw
			spoil func(old []byte) []byte
		}{
			"replayed":  {Stale, func(old []byte) []byte { return old }},
			"truncated": {Damaged, func(old []byte) []byte { return old[:len(old)-9] }},
			"oversized": {Oversized, func(old []byte) []byte { return append(old, bytes.Repeat([]byte(" "), kind.maxSize())...) }},
			"newer":     {Newer, func([]byte) []byte { return []byte(`{"version":2,"mac":7}`) }},
			"forged":    {Unauthentic, func(old []byte) []byte { return bytes.Replace(old, []byte("2"), []byte("3"), 1) }},
		} {
			t.Run(key+"/"+name, func(t *testing.T) {
				w, cp1, cp2, _ := atSecond(t)
				cp1.edit("three")
				cp1.pass()
				cp2.pass()
				cp1.pass()
				old := w.etcd.records[key].Data
				w.settle()
				w.now = w.now.Add(time.Minute)
				cp1.edit("four")
				w.settle()

				state := string(cp2.state)
				w.store(key, c.spoil(bytes.Clone(old)))
				cp2.pass()
				cp2.pass()
				view := cp2.member.View()
				fx.Equal(t, "counts", fmt.Sprint(view.Counts), fmt.Sprint(map[Flaw]int{c.flaw: 1}))
				fx.Equal(t, "record", view.Ignored[0].Record, key)
				fx.Equal(t, "source", cp2.source, "four")
				fx.Equal(t, "state", string(cp2.state), state)

				w.now = w.now.Add(time.Minute)
				cp2.edit("five")
				w.settle()
				if kind == chainKind && c.flaw == Newer {
					fx.Contains(t, cp2.faults(), "upgrade keyturn")
					fx.Equal(t, "the chain", string(w.etcd.records[key].Data), string(c.spoil(nil)))
					return
				}
				w.allHave("five")
			})
		}
	}
}

func TestAReplayedRequestFetchesNothingLater(t *testing.T) {
	w, cp1, cp2, _ := atSecond(t)
	cp1.edit("three")
	cp1.pass()
	cp2.pass()
	request := w.etcd.records["member/cp2"].Data
	w.settle()
	cp2.member = nil
	cp1.edit("four")
	w.store("member/cp2", request)
	w.settle()
	fx.Equal(t, "size of the envelope", len(w.etcd.records["envelope/cp2"].Data), 0)
}

// Anyone can seal to a public key, and a member can be wrong.
func TestAnEnvelopeMustHoldTheGeneration(t *testing.T) {
	for secret, flaw := range map[string]Flaw{"guess": Unauthentic, "ours": Damaged} {
		w, cp1, cp2, _ := atSecond(t)
		cp1.edit("three")
		cp1.pass()
		cp2.pass()
		e, err := cp2.member.asking.seal("/registry/", "cp1", "cp2", []byte("planted"))
		fx.Must(t, err)
		data, err := sign(Signer{"/registry/", []Secret{testSecret(t, secret)}}, envelopeKind, "cp2", e)
		fx.Must(t, err)
		w.store("envelope/cp2", data)
		cp2.pass()
		fx.Equal(t, string(flaw), cp2.member.View().Counts[flaw], 1)
		fx.Equal(t, "copy", cp2.kept[hashOf("planted")], "")
		w.settle()
		w.allHave("three")
	}
}

func TestEachRequestHasANewKey(t *testing.T) {
	w, cp1, cp2, _ := atSecond(t)
	keys := map[string]bool{}
	for _, source := range []string{"three", "four", "five"} {
		cp1.edit(source)
		cp1.pass()
		cp2.pass()
		keys[string(cp2.member.asking.PublicKey)] = true
	}
	w.settle()
	fx.Equal(t, "keys", len(keys), 3)
	fx.Equal(t, "key once served", cp2.member.asking, nil)
}

func TestAMemberWithAnotherSecretGetsNothing(t *testing.T) {
	w, cp1, cp2, cp3 := atSecond(t)
	cp3.secrets = []Secret{testSecret(t, "other")}
	cp3.start()
	cp3.edit("its own")
	w.settle()
	cp1.edit("three")
	w.settle()
	fx.Equal(t, "source of cp2", cp2.source, "three")
	fx.Equal(t, "published file of cp3", cp3.published, "two")
	fx.Equal(t, "size of its envelope", len(w.etcd.records["envelope/cp3"].Data), 0)
	fx.Contains(t, cp1.faults(), "cp3 gets no source", "another --share-secret")
	fx.Contains(t, cp3.faults(), "is not that of cp1, cp2")
}

func TestChangingTheSecret(t *testing.T) {
	w, _, _, _ := atSecond(t)
	old, next := testSecret(t, "ours"), testSecret(t, "next")
	for round, secrets := range [][]Secret{{old, next}, {next, old}, {next}} {
		for _, m := range w.machines {
			m.secrets = secrets
			m.start()
			w.settle()
			fx.Equal(t, "records that "+m.name+" has ignored", len(m.member.View().Ignored), 0)
			if round == 1 && m == w.machines[2] {
				continue // so that no edit signs the chain anew
			}
			source := fmt.Sprint(m.name, round)
			m.edit(source)
			w.settle()
			w.allHave(source)
		}
	}
	fx.Equal(t, "generation", w.chain().Newest().Number, 10)
}

func TestAnotherClustersStateIsNotPressedOnThisOne(t *testing.T) {
	_, old, _, _ := atSecond(t)
	w := newWorld(t, "ours", "")
	for _, m := range w.machines {
		m.secrets = []Secret{testSecret(t, "new cluster")}
	}
	w.machines[1].state, w.machines[1].kept = old.state, old.kept
	for _, m := range w.machines {
		m.start()
	}
	w.settle()
	w.allHave("ours")
}

func TestANewerStateIsRefused(t *testing.T) {
	w, cp1, _, _ := atSecond(t)
	cp1.state = []byte(`{"version":2}`)
	_, err := New(w.ctx, cp1.member.cfg)
	fx.Contains(t, fmt.Sprint(err), "share.json", "newer keyturn")
}

func TestTheLongestChainFits(t *testing.T) {
	var s State
	for i := range maxChain + 10 {
		s.Chain = s.Chain.extend(hashOf(fmt.Sprint(i)), strings.Repeat("n", 253), time.Now())
	}
	signer := Signer{"/registry/", []Secret{testSecret(t, "ours")}}
	data, err := sign(signer, stateKind, "", s)
	fx.Must(t, err)
	s, _, err = verify[State](signer, stateKind, "", data)
	fx.Must(t, err)
	fx.Equal(t, "oldest", s.Chain[0].Number, 11)
}

// crashWhen runs a pass, and ends the daemon at the first moment that done holds.
func (m *machine) crashWhen(done func() bool) {
	m.busy = true
	m.w.between = func(*machine) {
		if done() {
			panic(crash{})
		}
	}
	defer func() {
		m.busy, m.w.between = false, func(*machine) {}
		fx.Equal[any](m.w.t, "the end of the pass", recover(), crash{})
	}()
	m.pass()
}

func TestARevertAfterACrashIsNotOverwritten(t *testing.T) {
	revert := func(t *testing.T, w *world, m *machine) {
		m.edit("two")
		m.start()
		w.settle()
		fx.Equal(t, "source", m.source, "two")
		fx.Equal(t, "standing", m.standing(), PutBack)
		fx.Must(t, m.take(Cluster))
		w.settle()
		w.allHave("three")
	}
	t.Run("of an edit that had just won", func(t *testing.T) {
		w, cp1, _, _ := atSecond(t)
		cp1.edit("three")
		cp1.crashWhen(func() bool { return w.chain().Newest().Number == 3 })
		revert(t, w, cp1)
	})
	t.Run("of a source that had just been replaced", func(t *testing.T) {
		w, cp2 := asked(t)
		cp2.crashWhen(func() bool { return cp2.source == "three" })
		revert(t, w, cp2)
	})
	t.Run("and with no revert there is no conflict", func(t *testing.T) {
		w, cp2 := asked(t)
		cp2.crashWhen(func() bool { return bytes.Contains(cp2.state, []byte("replacing")) })
		fx.Equal(t, "source", cp2.source, "two")
		cp2.start()
		w.settle()
		w.allHave("three")
	})
}
