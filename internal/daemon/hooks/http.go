package hooks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
)

type httpGetAction struct {
	url         url.URL
	header      http.Header
	client      *http.Client
	mayFallBack bool
	fallbacks   prometheus.Counter
}

const maxRedirects = 5

// credentialHeaders go only to the scheme, host and port that the file names.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie"}

func dropCredentials(header http.Header) {
	for _, name := range credentialHeaders {
		header.Del(name)
	}
}

// newClient returns a client that uses no proxy and leaves no connection open.
func newClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10},
		// A redirect that is refused is a failure: a login page is no consent.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			first, last := via[0].URL, via[len(via)-1].URL
			switch {
			case !strings.EqualFold(next.URL.Hostname(), first.Hostname()):
				return errors.New("redirected to another host, which keyturn does not follow")
			case last.Scheme == "https" && next.URL.Scheme != "https":
				return errors.New("redirected from HTTPS to HTTP, which keyturn does not follow")
			case len(via) > maxRedirects:
				return fmt.Errorf("redirected more than %d times", maxRedirects)
			case next.URL.Port() != first.Port() || next.URL.Scheme != first.Scheme:
				dropCredentials(next.Header)
			}
			next.Header.Del("Referer") // which would pass the query on
			return nil
		},
	}
}

func (a *httpGetAction) run(ctx context.Context, facts []fact) error {
	target, header := a.url, a.header.Clone()
	for _, f := range facts {
		header.Set(f.name, f.value)
	}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "keyturn")
	}
	status, body, err := a.get(ctx, target, header)
	if a.mayFallBack && errors.Is(err, http.ErrSchemeMismatch) {
		a.fallbacks.Inc()
		klog.FromContext(ctx).Info("A hook's server does not speak HTTPS; sending the request over HTTP, without credentials", "host", target.Host)
		target.Scheme = "http"
		dropCredentials(header)
		status, body, err = a.get(ctx, target, header)
	}
	// A path or a query can be a credential, so messages leave both out.
	request := "GET " + target.Scheme + "://" + target.Host
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return hinted(request+": the server does not speak HTTPS", `write "scheme: HTTP", or "allowHTTPFallback: true"`)
	case unverified:
		return hinted(request+a.excerpt(err), "name the server's CA in caFile, and check the host")
	case err != nil:
		return errors.New(request + a.excerpt(err))
	case status < 200 || status > 299:
		return fmt.Errorf("%s: %d %s%s", request, status, http.StatusText(status), body.excerpt(a.credentials()...))
	}
	return nil
}

func (a *httpGetAction) get(ctx context.Context, target url.URL, header http.Header) (status int, body output, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return 0, body, err
	}
	req.Header = header
	if host := header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := a.client.Do(req)
	if err != nil {
		return 0, body, err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(&body, io.LimitReader(resp.Body, maxOutput))
	return resp.StatusCode, body, err
}

// excerpt treats an error as output, because it can quote the server's reply.
func (a *httpGetAction) excerpt(err error) string {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	var out output
	_, _ = io.WriteString(&out, err.Error())
	return out.excerpt(a.credentials()...)
}

// credentials returns what the request holds that a server might echo.
func (a *httpGetAction) credentials() []string {
	var all []string
	for _, values := range []map[string][]string{a.header, a.url.Query()} {
		for _, list := range values {
			for word := range strings.FieldsSeq(strings.Join(list, " ")) {
				if len(word) >= 6 {
					all = append(all, word)
				}
			}
		}
	}
	return all
}
