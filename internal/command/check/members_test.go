package check_test

import (
	"errors"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

// testMembers puts the server in a ledger as member "a", with a member "b" beside it.
func testMembers(t *testing.T, server *testenv.APIServer, with func(...string) check.Options, writer, configMaps string, plugin, other *kmstest.Plugin) {
	defer server.Etcd.DeletePrefix("/keyturn/")
	store := must(ledger.NewStore(server.Etcd.Dial()))
	var leases []ledger.Lease
	testenv.Eventually(t, func() (err error) {
		if leases, _, err = store.Leases(t.Context(), nil); len(leases) == 0 {
			return errors.Join(errors.New("the API server has no Lease yet"), err)
		}
		return nil
	})
	member := func(f *config.File, lease string) ledger.Member {
		sample := must(ledger.Plugins{}.Seal(t.Context(), f.KMSEntries()[0]))
		return ledger.Member{Lease: lease, Server: plan.Server{Running: []config.Shape{f.Shape()}}, Samples: []ledger.Sample{sample}}
	}
	register := func(members map[string]ledger.Member) {
		l := must(store.Load(t.Context()))
		l.Members = members
		if err := store.Swap(t.Context(), l); err != nil {
			t.Fatal(err)
		}
	}
	promote := with(block("secrets", cbc("next"), writer, cbc("old"), cbc("unused")), configMaps)
	drop := with(block("secrets", writer, cbc("old")), configMaps)
	a := member(promote.Current, leases[0].Name)

	register(map[string]ledger.Member{"a": a})
	expect(t, promote, status.True, `"warnings":[]`) // the only member is this one
	bare := with(block("secrets", writer, cbc("old")), configMaps, block("pods", writer))
	bare.Current = nil
	expect(t, bare, status.False, "which the API server is writing", `"dropped":["identity","aescbc/unused"]`)

	register(map[string]ledger.Member{"a": member(promote.Current, "another")})
	expect(t, promote, status.Unknown, "UnknownAPIServer")

	promote.Member, drop.Hostname = "a", "a"
	register(map[string]ledger.Member{"a": a, "b": member(promote.Current, "b")})
	expect(t, promote, status.False, `member \"b\" cannot read aescbc/next`, `"kind":"stage"`)
	expect(t, drop, status.True, `"warnings":[]`)

	ahead := must(config.Open(write(t, block("secrets", cbc("unused"), writer, cbc("old"), cbc("next")), configMaps)))
	register(map[string]ledger.Member{"a": a, "b": member(ahead, "b")})
	expect(t, promote, status.True)
	expect(t, drop, status.False, `member \"b\" may still write aescbc/unused`)

	// The current config given is not what the member has published.
	register(map[string]ledger.Member{"a": member(ahead, leases[0].Name)})
	expect(t, drop, status.False, "lacks aescbc/unused (secrets), which the API server is writing", "checked against both")

	// A machine that would join must decrypt what the member's KMS encrypts.
	join := with(block("secrets", writer, cbc("old")), block("configmaps", vault(plugin)))
	join.Current, join.Member = nil, "c"
	estranged := must(config.Open(write(t, block("secrets", writer, cbc("old")), block("configmaps", vault(other)))))
	register(map[string]ledger.Member{"a": member(estranged, leases[0].Name)})
	expect(t, join, status.False, "PeerKeyMismatch", `no member is named \"c\"`)
}
