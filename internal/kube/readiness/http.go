package readiness

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// prober asks as the kubelet's probes do. The scheduler and the controller
// manager sign their own certificates, so there is nothing to verify them
// against, and no credential is ever sent.
var prober = &http.Client{
	Transport:     &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

var errNoSuchPath = errors.New("404 Not Found")

// get returns a probe that passes when target answers 200.
func get(target string) func(context.Context) error {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
		if err != nil {
			return err
		}
		resp, err := prober.Do(req)
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			return wrapped.Err
		} else if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		switch resp.StatusCode {
		case http.StatusOK:
			return nil
		case http.StatusNotFound:
			return errNoSuchPath
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%d %s: it takes no anonymous health checks; for kube-apiserver, pass --kubeconfig", resp.StatusCode, http.StatusText(resp.StatusCode))
		}
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
		return fmt.Errorf("%d %s: %.300s", resp.StatusCode, http.StatusText(resp.StatusCode), text.Safe(failures(string(body))))
	}
}

// getEither is get for a path that older versions know by another name.
func getEither(target, older string) func(context.Context) error {
	return func(ctx context.Context) error {
		err := get(target)(ctx)
		if errors.Is(err, errNoSuchPath) {
			return get(older)(ctx)
		}
		return err
	}
}

// failures cuts a health endpoint's list down to the checks that fail.
func failures(body string) string {
	var failing []string
	for line := range strings.Lines(body) {
		if check, ok := strings.CutPrefix(strings.TrimSpace(line), "[-]"); ok {
			failing = append(failing, check)
		}
	}
	if len(failing) == 0 {
		return strings.TrimSpace(body)
	}
	return strings.Join(failing, "; ")
}
