//go:build machines

package machines

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The Secret that every test keeps reading, and its value in base64.
const (
	createSecret = "kubectl create secret generic precious --from-literal=value=irreplaceable"
	secretURL    = "https://127.0.0.1:6443/api/v1/namespaces/default/secrets/precious"
	secretValue  = "aXJyZXBsYWNlYWJsZQ=="
)

// errAway is any failure that a server which is stopping or starting may give.
var errAway = errors.New("the API server is away")

// reader asks one machine's API server for the Secret, four times a second. A
// get by name goes to etcd, so each one is decrypted afresh.
type reader struct {
	client *http.Client
	stop   func()

	mu         sync.Mutex
	mayBeAway  bool
	read, away int
}

// startReading fails the test on any read that fails, until the test ends.
func (m *machine) startReading() {
	config, err := clientcmd.BuildConfigFromFlags("", m.path("/etc/kubernetes/admin.conf"))
	fx.Must(m.t, err)
	config.ServerName, config.Dial, config.Timeout = "kubernetes", m.dial, 30*time.Second
	client, err := rest.HTTPClientFor(config)
	fx.Must(m.t, err)
	r := &reader{client: client}
	ctx, cancel := context.WithCancel(running)
	var done sync.WaitGroup
	done.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := r.judge(ctx); err != nil && ctx.Err() == nil {
				m.t.Errorf("%s: at %s, reading the Secret: %v", m.name, time.Now().Format(time.TimeOnly), err)
				time.Sleep(5 * time.Second) // one outage should not fill the log
			}
		}, 250*time.Millisecond)
	})
	r.stop = sync.OnceFunc(func() {
		cancel()
		done.Wait()
		m.t.Logf("%s: the Secret was read %d times, and the API server was restarting for %d more", m.name, r.read, r.away)
	})
	m.reader = r
	m.t.Cleanup(r.stop)
}

func (r *reader) judge(ctx context.Context) error {
	r.mu.Lock()
	excused := r.mayBeAway
	r.mu.Unlock()
	err := r.get(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.read++
	case errors.Is(err, errAway) && (excused || r.mayBeAway):
		r.away++
		return nil
	}
	return err
}

func (r *reader) get(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, secretURL, nil)
	if err != nil {
		return err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return fmt.Errorf("%w: %w", errAway, err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	body := string(data)
	switch code := response.StatusCode; {
	case err != nil:
		return fmt.Errorf("%w: %w", errAway, err)
	case code == http.StatusOK && strings.Contains(body, secretValue):
		return nil
	case code == http.StatusForbidden, code == http.StatusTooManyRequests, code > http.StatusInternalServerError, strings.Contains(body, "etcdserver"):
		return fmt.Errorf("%w: %s: %s", errAway, response.Status, body) // it has no RBAC yet, or no etcd
	case strings.Contains(body, "malformed header: missing HTTP content-type"):
		return fmt.Errorf("%w: %s: %s", errAway, response.Status, body) // gRPC's error from an etcd that is stopping
	}
	return fmt.Errorf("%s: %s", response.Status, body)
}

func (r *reader) excuse(away bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mayBeAway = away
}

// restarting runs something that restarts the machines' API servers, and waits
// until they are back. They may be away meanwhile, but never give a wrong answer.
func restarting(do func(), machines ...*machine) {
	for _, m := range machines {
		m.reader.excuse(true)
	}
	do()
	for _, m := range machines {
		m.eventually("kubectl --server=https://" + m.address + ":6443 get --raw=/readyz")
		fx.Must(m.t, wait.PollUntilContextTimeout(running, time.Second, patience, true, func(ctx context.Context) (bool, error) {
			return m.reader.get(ctx) == nil, nil
		}))
		m.reader.excuse(false)
	}
}

// restartedBy is restarting for one script.
func (m *machine) restartedBy(script string, wants ...string) {
	m.t.Helper()
	restarting(func() { m.t.Helper(); m.must(script, wants...) }, m)
}

// dial connects from inside the machine's network namespace.
func (m *machine) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	namespace, err := os.Open("/run/netns/" + m.id)
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // never undone, so the thread ends with the goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
		}
	})
	done.Wait()
	return conn, err
}
