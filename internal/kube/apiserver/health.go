package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// ErrNotReady means that the server answers, and fails a readiness check.
var ErrNotReady = errors.New("not ready")

// Ready returns nil if the server is ready, and otherwise names the checks
// that fail.
func (c *Client) Ready(ctx context.Context) error {
	checks, err := c.checks(ctx, c.http, "/readyz?verbose")
	if err != nil {
		return err
	}
	var failing []string
	for name, ok := range checks {
		if !ok {
			failing = append(failing, name)
		}
	}
	if len(failing) == 0 {
		return nil
	}
	slices.Sort(failing)
	return fmt.Errorf("the API server at %s is %w: /readyz fails %s", c.URL(), ErrNotReady, strings.Join(failing, ", "))
}

// checks returns whether each check of a verbose health endpoint passes. The
// server lists them all, also when it answers 500.
func (c *Client) checks(ctx context.Context, client *http.Client, path string) (map[string]bool, error) {
	resp, err := c.do(ctx, client, Request{Path: path, Accept: "*/*"})
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code == http.StatusInternalServerError {
		if checks := parseChecks(status.Message); len(checks) > 0 {
			return checks, nil
		}
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return nil, c.transportError(err)
	}
	checks := parseChecks(string(body))
	if len(checks) == 0 {
		return nil, fmt.Errorf("%s does not answer %s as kube-apiserver does", c.URL(), path)
	}
	return checks, nil
}

func parseChecks(body string) map[string]bool {
	checks := map[string]bool{}
	for line := range strings.Lines(body) {
		word, _, _ := strings.Cut(line, " ")
		if name, ok := strings.CutPrefix(word, "[+]"); ok {
			checks[name] = true
		} else if name, ok := strings.CutPrefix(word, "[-]"); ok {
			checks[name] = false
		}
	}
	return checks
}
