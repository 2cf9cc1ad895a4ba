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
	"golang.org/x/net/http/httpguts"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
)

type httpAction struct {
	method string
	url    url.URL
	header http.Header
	// files has, by header, the path of a value that is read for each request.
	files       map[string]string
	readFile    func(path string) ([]byte, error)
	client      *http.Client
	mayFallBack bool
	fallbacks   prometheus.Counter
}

const maxRedirects = 5

// credentialHeaders, and those from files, go only to the scheme, host and port that the file names.
var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie"}

func (a *httpAction) dropCredentials(header http.Header) {
	for name := range a.files {
		header.Del(name)
	}
	for _, name := range credentialHeaders {
		header.Del(name)
	}
}

// newClient returns a client that uses no proxy and leaves no connection open.
func (a *httpAction) newClient(tlsConfig *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10},
		// A redirect that is refused is a failure: a login page is no consent.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			first, last := via[0].URL, via[len(via)-1].URL
			switch {
			case !strings.EqualFold(next.URL.Hostname(), first.Hostname()):
				return errors.New("redirected to another host, which keyturn does not follow")
			case last.Scheme == "https" && next.URL.Scheme != "https":
				return errors.New("redirected from HTTPS to HTTP, which keyturn does not follow")
			case next.Method != a.method:
				return errors.New("redirected to a GET, which would not do what the POST asks")
			case len(via) > maxRedirects:
				return fmt.Errorf("redirected more than %d times", maxRedirects)
			case next.URL.Port() != first.Port() || next.URL.Scheme != first.Scheme:
				a.dropCredentials(next.Header)
			}
			next.Header.Del("Referer") // which would pass the query on
			return nil
		},
	}
}

func (a *httpAction) run(ctx context.Context, facts []fact) error {
	target := a.url
	header, err := a.currentHeader()
	if err != nil {
		return err
	}
	credentials := credentialsIn(header, target.Query())
	for _, f := range facts {
		header.Set(f.name, f.value)
	}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "keyturn")
	}
	status, body, err := a.send(ctx, target, header)
	if a.mayFallBack && errors.Is(err, http.ErrSchemeMismatch) {
		a.fallbacks.Inc()
		klog.FromContext(ctx).Info("A hook's server does not speak HTTPS; sending the request over HTTP, without credentials", "host", target.Host)
		target.Scheme = "http"
		a.dropCredentials(header)
		status, body, err = a.send(ctx, target, header)
	}
	// A path or a query can be a credential, so messages leave both out.
	request := a.method + " " + target.Scheme + "://" + target.Host
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return hinted(request+": the server does not speak HTTPS", `write "scheme: HTTP", or "allowHTTPFallback: true"`)
	case unverified:
		return hinted(request+errorExcerpt(err, credentials), "name the server's CA in caFile, and check the host")
	case err != nil:
		return errors.New(request + errorExcerpt(err, credentials))
	case status < 200 || status > 299:
		return fmt.Errorf("%s: %d %s%s", request, status, http.StatusText(status), body.excerpt(credentials...))
	}
	return nil
}

func (a *httpAction) currentHeader() (http.Header, error) {
	header := a.header.Clone()
	for name, path := range a.files {
		data, err := a.readFile(path)
		if err != nil {
			return nil, hinted("valueFile: "+redact(err.Error(), nil), "name a file that keyturn can read; in a Pod, keep it beside the hooks file")
		}
		value := strings.TrimSpace(config.Text(data))
		if value == "" || !httpguts.ValidHeaderFieldValue(value) {
			return nil, hinted("valueFile: "+path+" is empty, or has more than one line", "put only the header's value in it")
		}
		header.Set(name, value)
	}
	return header, nil
}

func (a *httpAction) send(ctx context.Context, target url.URL, header http.Header) (status int, body output, err error) {
	req, err := http.NewRequestWithContext(ctx, a.method, target.String(), nil)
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

// errorExcerpt treats an error as output, because it can quote the server's reply.
func errorExcerpt(err error, credentials []string) string {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	var out output
	_, _ = io.WriteString(&out, err.Error())
	return out.excerpt(credentials...)
}

// credentialsIn returns what a request holds that a server might echo.
func credentialsIn(header http.Header, query url.Values) []string {
	var all []string
	for _, values := range []map[string][]string{header, query} {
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
