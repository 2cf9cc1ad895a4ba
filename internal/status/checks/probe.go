package checks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// askTimeout bounds one question to a server that may be hanging.
const askTimeout = 20 * time.Second

// subject is what the probes look at. What several of them need is fetched once.
type subject struct {
	Options
	Installation
	connect.Cluster
	file    func() (*config.File, error)
	observe func() (apiserver.Observation, error)
	stored  func() (stored, error)
	members func() []member
}

// probe runs the probes of a view side by side, and returns their findings by name.
func (s *subject) probe(ctx context.Context, view View) map[string]status.Finding {
	s.file = sync.OnceValues(s.openFile)
	s.observe = sync.OnceValues(func() (apiserver.Observation, error) { return s.API.Observe(ctx) })
	s.stored = sync.OnceValues(func() (stored, error) { return s.scanEncrypted(ctx) })
	s.members = sync.OnceValue(func() []member { return s.askMembers(ctx) })

	found := map[string]status.Finding{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, c := range list {
		if c.probe == nil || c.In&view == 0 {
			continue
		}
		wg.Go(func() {
			message, err := c.probe(s, ctx)
			mu.Lock()
			defer mu.Unlock()
			found[c.Name] = findingOf(c.Name, message, err)
		})
	}
	wg.Wait()
	return found
}

func findingOf(name, message string, err error) status.Finding {
	switch {
	case err == nil:
		return status.True.Finds(name, "%s", message)
	case errors.As(err, new(notApplicable)):
		return status.Skipped.Finds(name, "%w", err)
	case fault.IsUnknown(err):
		return status.Unknown.Finds(name, "%w", err)
	}
	return status.False.Finds(name, "%w", err)
}

type notApplicable string

func (e notApplicable) Error() string { return string(e) }

var (
	errNoAPI  = notApplicable("no --kubeconfig was given")
	errNoEtcd = notApplicable("no etcd flags were given")
	errDryRun = notApplicable("a dry run creates nothing")
)

// apiError tells a server that says no from one that says nothing.
func apiError(err error) error {
	if _, answered := errors.AsType[*apiserver.StatusError](err); answered || err == nil {
		return err
	}
	return fault.Unknown(err)
}
