package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func storeAt(t *testing.T, server *testenv.Etcd, prefix string) (*Store, error) {
	cfg := server.Config()
	cfg.Prefix = prefix
	client, err := etcd.Dial(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return NewStore(client)
}

func mustStore(t *testing.T, server *testenv.Etcd, prefix string) *Store {
	s, err := storeAt(t, server, prefix)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// change registers a member with one more config.
func change(ctx context.Context, s *Store, name string) error {
	l, err := s.Load(ctx)
	if err != nil {
		return err
	}
	l.Register(name, running(name, fmt.Sprint(l.Members[name].Serial)), nil)
	return s.Swap(ctx, l)
}

func TestStore(t *testing.T) { testenv.OnEachStore(t, testStore) }

func testStore(t *testing.T, server *testenv.Etcd) {
	t.Run("checking the access writes nothing", func(t *testing.T) {
		s := mustStore(t, server, "/registry")
		fx.Must(t, s.CheckAccess(t.Context()))
		written, err := server.Client.Get(t.Context(), root, clientv3.WithPrefix())
		fx.Must(t, err)
		fx.Equal(t, "keys", len(written.Kvs), 0)
	})

	t.Run("each prefix has its own ledger, outside it", func(t *testing.T) {
		a, b := mustStore(t, server, "/registry"), mustStore(t, server, "/registry2")
		if err := change(t.Context(), a, "cp-1"); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(server.Get("/keyturn/ledger/registry")), `"cp-1"`) {
			t.Error("the ledger is not at its key")
		}
		if l, err := b.Load(t.Context()); err != nil || len(l.Members) > 0 || l.Revision != 0 {
			t.Errorf("the other prefix has %+v, %v", l, err)
		}
		for s, want := range map[*Store]bool{a: false, b: true} {
			if others, err := s.Others(t.Context()); others != want || err != nil {
				t.Errorf("%s: Others() = %t, %v", s.key, others, err)
			}
		}
		if _, empty, err := a.Leases(t.Context(), nil); !empty || err != nil {
			t.Errorf("the prefix is empty: %t, %v", empty, err)
		}
		server.Put("/registry/namespaces/default", []byte("x"))
		if _, empty, err := a.Leases(t.Context(), nil); empty || err != nil {
			t.Errorf("the prefix is empty: %t, %v", empty, err)
		}
	})

	t.Run("a prefix that overlaps the ledger is refused", func(t *testing.T) {
		for _, prefix := range []string{"/", "/keyturn", "/keyturn/ledger"} {
			if _, err := storeAt(t, server, prefix); err == nil {
				t.Errorf("%s was accepted", prefix)
			}
		}
	})

	t.Run("a stale swap fails", func(t *testing.T) {
		s, winner, loser := mustStore(t, server, "/stale"), with("a"), with("b")
		for range 2 { // with no key, and with one
			loser.Revision = winner.Revision
			if err := s.Swap(t.Context(), winner); err != nil {
				t.Fatal(err)
			}
			if err := s.Swap(t.Context(), loser); !errors.Is(err, ErrConflict) {
				t.Fatalf("got %v, want a conflict", err)
			}
		}
	})

	t.Run("no change is lost in a race", func(t *testing.T) {
		s, names := mustStore(t, server, "/race"), []string{"a", "b", "c", "d"}
		var wg sync.WaitGroup
		for _, name := range names {
			wg.Go(func() {
				for done := 0; done < 10; {
					if err := change(t.Context(), s, name); err == nil {
						done++
					} else if !errors.Is(err, ErrConflict) {
						t.Error(err)
						return
					}
				}
			})
		}
		wg.Wait()
		l, err := s.Load(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range names {
			if got := l.Members[name].Serial; got != 10 {
				t.Errorf("%s has %d of its 10 changes", name, got)
			}
		}
	})

	t.Run("a newer format names its key", func(t *testing.T) {
		server.Put("/keyturn/ledger/newer", []byte(`{"version": 2}`))
		_, err := mustStore(t, server, "/newer").Load(t.Context())
		if err == nil || CauseOf(err).Reason != status.LedgerUnreadable || !strings.HasPrefix(err.Error(), "/keyturn/ledger/newer: ") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("one rewrite at a time", func(t *testing.T) { testExclusively(t, server) })

	t.Run("an outage is named, and the watch outlasts it", func(t *testing.T) {
		s := mustStore(t, server, "/watch")
		var calls atomic.Int64
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() { s.Watch(ctx, func() { calls.Add(1) }) })
		defer wg.Wait()
		defer cancel()
		wakes := func() {
			// Three, because setting up a watch also calls.
			want := calls.Load() + 3
			testenv.Eventually(t, func() error {
				if err := change(ctx, s, "a"); err != nil || calls.Load() >= want {
					return err
				}
				return errors.New("changes do not wake the watch")
			})
		}
		wakes()
		server.Kill()
		if _, err := s.Load(ctx); err == nil || !strings.Contains(err.Error(), server.Endpoints[0]) {
			t.Errorf("got %v, want the endpoint named", err)
		}
		server.Start()
		wakes()
	})
}

func testExclusively(t *testing.T, server *testenv.Etcd) {
	first, second := mustStore(t, server, "/lock"), mustStore(t, server, "/lock")
	ran := errors.New("the rewrite ran")
	rewrite := func(context.Context) error { return ran }
	waiter := make(chan error, 1)
	var taken time.Time

	leased := first.lockKey() + "/694d7a1b"
	server.Put(leased, nil)
	brief, cancel := context.WithTimeout(t.Context(), 2*lockPoll)
	defer cancel()
	if err := first.Exclusively(brief, rewrite); err == nil || errors.Is(err, ran) {
		t.Errorf("a rewrite beside that of an earlier release: %v", err)
	}
	server.DeletePrefix(leased)

	err := first.Exclusively(t.Context(), func(held context.Context) error {
		if err := mustStore(t, server, "/lock/nested").Exclusively(held, rewrite); !errors.Is(err, ran) {
			t.Errorf("another cluster's rewrite: %v", err)
		}
		before, err := server.Client.Get(held, first.lockKey()+lockName)
		fx.Must(t, err)
		brief, cancel := context.WithTimeout(held, lockRenewal)
		defer cancel()
		if err := second.Exclusively(brief, rewrite); err == nil || errors.Is(err, ran) {
			t.Errorf("a second rewrite, while the first runs: %v", err)
		}
		testenv.Eventually(t, func() error {
			now, err := server.Client.Get(held, first.lockKey()+lockName)
			if err == nil && now.Kvs[0].ModRevision == before.Kvs[0].ModRevision {
				err = errors.New("the holder does not renew its lock")
			}
			return err
		})
		// This is what a holder finds after it was cut off, if the one that took over has died.
		server.Put(first.lockKey()+lockName, []byte("another"))
		taken = time.Now()
		go func() { waiter <- second.Exclusively(t.Context(), rewrite) }()
		testenv.Eventually(t, func() error {
			if held.Err() == nil {
				return errors.New("the rewrite goes on without its lock")
			}
			return nil
		})
		return ran
	})
	if !errors.Is(err, ran) {
		t.Fatal(err)
	}
	if err := <-waiter; !errors.Is(err, ran) {
		t.Errorf("the second member did not take over: %v", err)
	}
	fx.Equal(t, "waited for the holder", time.Since(taken) >= lockLife, true)
	fx.Equal(t, "the lock afterwards", string(server.Get(first.lockKey()+lockName)), "")
}
