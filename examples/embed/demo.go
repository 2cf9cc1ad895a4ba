package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/keyturn-project/keyturn/reloader"
)

const (
	demoSecrets = 50
	demoClients = 4
	demoHeader  = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm:
      keys:
`
)

// demo takes a server from key1 to key2 while clients read and write. It fails
// if any request does. Its Secrets stay in etcd, under a prefix of their own.
func demo(ctx context.Context, out io.Writer, listener net.Listener, etcdServers []string) error {
	dir, err := os.MkdirTemp("", "keyturn-embed")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path, prefix := filepath.Join(dir, "encryption.yaml"), "/keyturn-example-"+rand.Text()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	swapped := make(chan struct{}, 1)
	group.Go(func() error {
		return serve(ctx, listener, etcdServers, prefix, path, func(result reloader.Result) {
			if result.Swapped {
				swapped <- struct{}{}
			}
		})
	})

	c := &client{url: "http://" + listener.Addr().String()}
	key1, key2 := newKey("key1"), newKey("key2")
	use := func(keys string) func() error {
		return func() error {
			if err := renameio.WriteFile(path, []byte(demoHeader+keys), 0o600); err != nil {
				return err
			}
			select {
			case <-swapped:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	each := func(method string) func() error {
		return func() error {
			for i := range demoSecrets {
				if err := c.do(ctx, method, fmt.Sprint("stored-", i), fmt.Sprint("value-", i)); err != nil {
					return err
				}
			}
			return nil
		}
	}
	group.Go(func() error {
		defer stop()
		if err := errors.Join(use(key1)(), each(http.MethodPut)()); err != nil {
			return err
		}
		for _, step := range []struct {
			what string
			run  func() error
		}{
			{"promote: key2 writes, key1 still reads", use(key2 + key1)},
			{"rewrite: every Secret is stored again", each(http.MethodPut)},
			{"retire:  key1 is gone", use(key2)},
			{"verify:  every Secret reads back", each(http.MethodGet)},
		} {
			if err := c.underLoad(ctx, step.run); err != nil {
				return fmt.Errorf("%s: %w", step.what, err)
			}
			_, _ = fmt.Fprintln(out, step.what)
		}
		_, err := fmt.Fprintf(out, "%d requests, none failed; the Secrets are under %s\n", c.requests.Load(), prefix)
		return err
	})
	return group.Wait()
}

func newKey(name string) string {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails
	return fmt.Sprintf("      - {name: %s, secret: %q}\n", name, base64.StdEncoding.EncodeToString(secret))
}

type client struct {
	url      string
	requests atomic.Int64
}

// underLoad runs step while clients write and read back. Each ends on a write
// begun after the step, so none is left under a key that the step demoted.
func (c *client) underLoad(ctx context.Context, step func() error) error {
	var clients errgroup.Group
	var done atomic.Bool
	for i := range demoClients {
		clients.Go(func() error {
			for name := fmt.Sprint("busy-", i); ; {
				last, value := done.Load(), rand.Text()
				if err := errors.Join(c.do(ctx, http.MethodPut, name, value), c.do(ctx, http.MethodGet, name, value)); err != nil || last {
					return err
				}
			}
		})
	}
	err := step()
	done.Store(true)
	return errors.Join(err, clients.Wait())
}

// do stores value, or for GET checks that it is what is stored.
func (c *client) do(ctx context.Context, method, name, value string) error {
	req, err := http.NewRequestWithContext(ctx, method, c.url+"/secrets/"+name, strings.NewReader(value))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	c.requests.Add(1)
	body, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || (method == http.MethodGet && string(body) != value)) {
		err = fmt.Errorf("%s %s: %s: %q", method, name, resp.Status, body)
	}
	return err
}
