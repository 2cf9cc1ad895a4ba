package hooks

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// server records the requests that reach /ok.
type server struct {
	*httptest.Server
	requests chan *http.Request
}

func startServer(t *testing.T, start func(*httptest.Server)) *server {
	s := &server{requests: make(chan *http.Request, 10)}
	mux := http.NewServeMux()
	mux.HandleFunc("/ok", func(_ http.ResponseWriter, r *http.Request) { s.requests <- r })
	mux.HandleFunc("/redirect", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.FormValue("to"), http.StatusFound) })
	mux.HandleFunc("/loop", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/loop", http.StatusFound) })
	mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/deny", func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "frozen\n"+r.Header.Get("Authorization")+" "+r.FormValue("token")+" "+key, http.StatusForbidden)
	})
	mux.HandleFunc("/long", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("a", maxOutput))
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done() // a client that wants one byte more waits for ever
	})
	s.Server = httptest.NewUnstartedServer(mux)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(s.Server)
	t.Cleanup(s.Close)
	return s
}

func (s *server) port() int { return s.Listener.Addr().(*net.TCPAddr).Port }

func (s *server) hook(t *testing.T, fields string) *Hooks {
	t.Helper()
	return preSwap(t, fmt.Sprintf("httpGet: {port: %d, httpHeaders: [{name: authorization, value: Bearer sesame}], %s}", s.port(), fields))
}

// wantRequest runs h, and returns the request that s got from it.
func (s *server) wantRequest(t *testing.T, h *Hooks, authorization string) *http.Request {
	t.Helper()
	if err := h.Run(t.Context(), PreSwap, event); err != nil || len(s.requests) != 1 {
		t.Fatalf("got %v and %d requests", err, len(s.requests))
	}
	r := <-s.requests
	if got := r.Header.Get("Authorization"); got != authorization {
		t.Errorf("Authorization is %q, want %q", got, authorization)
	}
	return r
}

func TestHTTPGetIsToldTheEvent(t *testing.T) {
	s := startServer(t, (*httptest.Server).Start)
	path := writeFile(t, "version: 1\npreSwap:\n  httpGet: {port: probe-port, path: 'ok?a=b', httpHeaders: [{name: Host, value: hooks.example}]}\n")
	h, err := Load(path, func(name string) (int, bool) { return s.port(), name == "probe-port" })
	if err != nil {
		t.Fatal(err)
	}
	r := s.wantRequest(t, h, "")
	if r.Host != "hooks.example" || r.URL.RawQuery != "a=b" || r.Header.Get("Keyturn-Hook-Added") != eventAdded || r.Header.Get("Keyturn-Hook-Next-Hash") != "sha256:cc" {
		t.Errorf("got %s%s with %v", r.Host, r.URL, r.Header)
	}
}

func TestHTTPGetReplies(t *testing.T) {
	s := startServer(t, (*httptest.Server).Start)
	if err := s.hook(t, "path: /long").Run(t.Context(), PreSwap, event); err != nil {
		t.Error(err)
	}
	err := s.hook(t, "path: '/deny?token=swordfish'").Run(t.Context(), PreSwap, event)
	if want := "preSwap hook number 1 failed: GET " + s.URL + ": 403 Forbidden: frozen" + strings.Repeat(" [redacted]", 4); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
	hung := preSwap(t, fmt.Sprintf("{timeout: 100ms, httpGet: {port: %d, path: /hang}}", s.port()))
	wantError(t, hung.Run(t.Context(), PreSwap, event), "timed out after 100ms")
}

func TestHTTPGetRedirects(t *testing.T) {
	s, other, secure := startServer(t, (*httptest.Server).Start), startServer(t, (*httptest.Server).Start), startServer(t, (*httptest.Server).StartTLS)
	s.wantRequest(t, s.hook(t, "path: '/redirect?to=/ok'"), "Bearer sesame")
	if r := other.wantRequest(t, s.hook(t, "path: '/redirect?to="+other.URL+"/ok'"), ""); r.Referer() != "" {
		t.Errorf("the first URL was passed on: %s", r.Referer())
	}
	for want, h := range map[string]*Hooks{
		"another host":  s.hook(t, fmt.Sprintf("path: '/redirect?to=http://localhost:%d/ok'", s.port())),
		"HTTPS to HTTP": secure.hook(t, "scheme: HTTPS, insecureSkipTLSVerify: true, allowHTTPFallback: true, path: '/redirect?to="+s.URL+"/ok'"),
		"more than 5":   s.hook(t, "path: /loop"),
	} {
		wantError(t, h.Run(t.Context(), PreSwap, event), want)
	}
	if len(s.requests) > 0 {
		t.Error("a refused redirect was followed")
	}
}

func TestHTTPSIsVerified(t *testing.T) {
	s := startServer(t, (*httptest.Server).StartTLS)
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})))
	s.wantRequest(t, s.hook(t, "scheme: HTTPS, path: /ok, caFile: '"+ca+"'"), "Bearer sesame")
	s.wantRequest(t, s.hook(t, "scheme: HTTPS, path: /ok, insecureSkipTLSVerify: true"), "Bearer sesame")

	h := s.hook(t, "scheme: HTTPS, path: /ok, allowHTTPFallback: true")
	wantError(t, h.Run(t.Context(), PreSwap, event), "certificate", "hint: name the server's CA")
	wantCounts(t, h, 0, 1, 0)
}

func TestFallbackToHTTP(t *testing.T) {
	s := startServer(t, (*httptest.Server).Start)
	strict := s.hook(t, "scheme: HTTPS, path: /ok")
	wantError(t, strict.Run(t.Context(), PreSwap, event), "does not speak HTTPS", "allowHTTPFallback")
	wantCounts(t, strict, 0, 1, 0)

	lenient := s.hook(t, "scheme: HTTPS, path: /ok, allowHTTPFallback: true")
	if r := s.wantRequest(t, lenient, ""); r.Header.Get("Keyturn-Hook-Step") != "promote" {
		t.Errorf("got %v", r.Header)
	}
	wantCounts(t, lenient, 1, 0, 1)
}
