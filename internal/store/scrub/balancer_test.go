package scrub

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// balance gives each connection at addr to the next member.
func balance(t *testing.T, addr string, e *testenv.Etcd) {
	listener, err := net.Listen("tcp", addr)
	fx.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			if back, err := net.Dial("tcp", strings.TrimPrefix(e.Endpoints[turn%len(e.Endpoints)], "http://")); err == nil {
				go pipe(front, back)
				go pipe(back, front)
			}
		}
	}()
}

func TestBehindABalancer(t *testing.T) {
	for name, hidden := range map[string]bool{"members advertise themselves": false, "members advertise the balancer": true} {
		t.Run(name, func(t *testing.T) {
			addr := testenv.Addr(t)
			options := testenv.EtcdOptions{Members: 3}
			if hidden {
				options.Flags = []string{"--advertise-client-urls=http://" + addr}
			}
			e := testenv.StartEtcd(t, options)
			balance(t, addr, e)
			client, err := etcd.Dial(etcd.Config{Servers: []string{"http://" + addr}})
			fx.Must(t, err)
			defer func() { _ = client.Close() }()
			// Which member a connection reaches depends on those before it.
			for range 3 {
				e.Put("/registry/secrets/a/1", []byte("the-old-value"))
				e.Put("/registry/secrets/a/1", []byte("new"))
				var result *Result
				testenv.Eventually(t, func() error { // a loaded machine can set off an election
					result, err = Run(t.Context(), Options{Etcd: client, Apply: true, Timeout: testenv.Patience})
					if hidden && fault.IsUnknown(err) {
						return nil
					}
					return err
				})
				if err != nil {
					fx.Contains(t, err.Error(), "another member answers", "own address")
					continue
				}
				for i, m := range e.Members {
					data, err := os.ReadFile(filepath.Join(m.DataDir, "member", "snap", "db"))
					fx.Must(t, err)
					fx.Equal(t, "the old value is in a member's file", bytes.Contains(data, []byte("the-old-value")), false)
					fx.Equal(t, "a member was reached through the balancer", strings.HasSuffix(result.Clusters[0].Members[i].Endpoint, addr), hidden)
				}
			}
		})
	}
}

func TestWhichReleasesSurviveAFullDisk(t *testing.T) {
	for release, want := range map[string]bool{"3.3.27": false, "3.4.34": false, "3.4.35": true, "3.5.16": false, "3.5.17": true, "3.6.0-rc.1": true, "": false} {
		fx.Equal(t, release, survivesFullDisk(release), want)
	}
}
