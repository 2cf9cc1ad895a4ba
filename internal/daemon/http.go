package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"

	"k8s.io/utils/lru"

	"github.com/keyturn-project/keyturn/healthz"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
)

const (
	requestLimit = 10 * time.Second
	maxHeader    = 16 << 10
	maxConns     = 1024
)

// publicServer serves the TCP listener, which changes nothing. It asks for no
// credentials, so it shows no secret, and nothing that a hook has printed.
func (d *daemon) publicServer() *http.Server {
	mux := http.NewServeMux()
	healthz.Install(mux, d.reloader)
	mux.Handle("/metrics", promhttp.HandlerFor(d.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(assess.ForCluster(d.snapshot())) // fails only if the client has gone
	})
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				w.Header().Set("Allow", "GET, HEAD")
				http.Error(w, "this listener is read-only", http.StatusMethodNotAllowed)
				return
			}
			mux.ServeHTTP(w, r)
		}),
		ReadTimeout:    requestLimit,
		WriteTimeout:   requestLimit,
		IdleTimeout:    6 * requestLimit,
		MaxHeaderBytes: maxHeader,
		ConnState:      limitConns(),
	}
}

func (d *daemon) controlServer() *http.Server {
	return &http.Server{Handler: control.Handler(d.calls()), ReadHeaderTimeout: requestLimit, MaxHeaderBytes: maxHeader}
}

func serve(ctx context.Context, l net.Listener, server *http.Server) {
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ErrorLog = klog.NewStandardLogger("WARNING")
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		klog.FromContext(ctx).Error(err, "Stopped serving", "address", l.Addr().String())
	}
}

// limitConns makes room for a new connection by closing the one that has been
// quiet longest. Refusing the new one would let idle clients lock the kubelet's probe out.
func limitConns() func(net.Conn, http.ConnState) {
	open := lru.NewWithEvictionFunc(maxConns, func(conn lru.Key, _ any) { _ = conn.(net.Conn).Close() })
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			open.Remove(conn)
		} else {
			open.Add(conn, nil)
		}
	}
}
