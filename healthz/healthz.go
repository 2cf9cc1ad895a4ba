// Package healthz serves a Reloader's state on /livez, /readyz and /healthz,
// in kube-apiserver's dialect: "ok", ?verbose, ?exclude=CHECK and /healthz/CHECK.
//
// A server that has these routes already adds the Reloader itself to its
// health checks instead.
package healthz

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	k8shealthz "k8s.io/apiserver/pkg/server/healthz"

	"github.com/keyturn-project/keyturn/internal/ui/text"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// Install adds three routes to mux, each with the checks of the one before:
//
//	/livez    ping, reloader (Run is running)
//	/readyz   config (a config is live)
//	/healthz  kms-v2/NAME or kms-v1/NAME for each provider of the live config
//
// A bad source fails none of them, and a KMS outage only /healthz. The name
// kms-providers stands for all the providers, in ?exclude= and in the path.
// Every probe is answered from memory, and calls no KMS.
func Install(mux *http.ServeMux, r *reloader.Reloader) {
	live := []k8shealthz.HealthChecker{k8shealthz.PingHealthz, require("reloader", r.Running, "the reloader is not running")}
	ready := append(slices.Clip(live), require("config", func() bool { return r.Current() != nil }, "no encryption config has been loaded yet"))
	for path, checks := range map[string][]k8shealthz.HealthChecker{"/livez": live, "/readyz": ready, "/healthz": ready} {
		e := &endpoint{path: path, checks: checks}
		if path == "/healthz" {
			e.reloader = r
		}
		mux.Handle(path, e)
		mux.Handle(path+"/", e)
	}
}

func require(name string, holds func() bool, otherwise string) k8shealthz.HealthChecker {
	return k8shealthz.NamedCheck(name, func(*http.Request) error {
		if !holds() {
			return errors.New(otherwise)
		}
		return nil
	})
}

// endpoint serves one route. Upstream's handlers take a fixed list of checks,
// so they are built again whenever the providers change.
type endpoint struct {
	path     string
	checks   []k8shealthz.HealthChecker
	reloader *reloader.Reloader // nil for a route without KMS checks

	mu        sync.Mutex
	providers []string
	routes    routes
}

// routes is a mux that takes paths literally. A provider's name is the user's
// text, which http.ServeMux would read as a pattern.
type routes map[string]http.Handler

func (r routes) Handle(path string, handler http.Handler) { r[path] = handler }

func (e *endpoint) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if handler, ok := e.currentRoutes()[strings.TrimSuffix(req.URL.Path, "/")]; ok {
		handler.ServeHTTP(w, req)
		return
	}
	http.NotFound(w, req)
}

func (e *endpoint) currentRoutes() routes {
	var providers []string
	if e.reloader != nil {
		for _, h := range e.reloader.Health() {
			providers = append(providers, h.Provider)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.routes != nil && slices.Equal(providers, e.providers) {
		return e.routes
	}

	checks := slices.Clone(e.checks)
	for _, provider := range providers {
		checks = append(checks, k8shealthz.NamedGroupedCheck(text.Safe(provider), e.reloader.Name(), func(*http.Request) error {
			health := e.reloader.Health()
			if i := slices.IndexFunc(health, func(h kms.Health) bool { return h.Provider == provider }); i >= 0 {
				return health[i].Err
			}
			return nil // it has left the config during this request
		}))
	}
	e.providers, e.routes = providers, routes{}
	if e.reloader != nil {
		// Only this call's /healthz/kms-providers outlasts the next one.
		k8shealthz.InstallPathHandler(e.routes, e.path, e.reloader)
	}
	k8shealthz.InstallPathHandler(e.routes, e.path, checks...)
	return e.routes
}
