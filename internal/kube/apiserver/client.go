// Package apiserver is a thin HTTP client for kube-apiserver. It moves bytes
// and knows no object types, so it works with servers newer than itself.
package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// Media types that kube-apiserver speaks.
const (
	JSON     = "application/json"
	Protobuf = "application/vnd.kubernetes.protobuf"
)

const (
	// requestTimeout leaves the server time to report its own limit of 60 s.
	requestTimeout = 70 * time.Second
	// maxBody bounds an answer that is read into memory.
	maxBody = 64 << 20
)

// Client talks to one address. It is safe for concurrent use.
type Client struct {
	base      *url.URL
	rest      *rest.Config
	transport *http.Transport
	http      *http.Client
}

// Request is one call to the server.
type Request struct {
	// Method is GET if empty.
	Method string
	// Path is already escaped, and may end in a query.
	Path string
	// Accept and ContentType are JSON if empty.
	Accept, ContentType string
	Body                []byte
}

// URL returns the server's address.
func (c *Client) URL() string { return c.base.Redacted() }

// Close drops the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Do sends a request, once. An answer other than 2xx is a *StatusError. The
// caller closes the response's body.
func (c *Client) Do(ctx context.Context, r Request) (*http.Response, error) {
	return c.do(ctx, c.http, r)
}

// Bytes is Do for an answer that fits in memory.
func (c *Client) Bytes(ctx context.Context, r Request) ([]byte, error) {
	resp, err := c.Do(ctx, r)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxBody))
	if err != nil {
		return nil, fmt.Errorf("reading the API server's answer for %s: %w", r.Path, err)
	}
	return body, nil
}

// Get decodes the JSON at path into v.
func (c *Client) Get(ctx context.Context, path string, v any) error {
	body, err := c.Bytes(ctx, Request{Path: path})
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("decoding the API server's answer for %s: %w", path, err)
	}
	return nil
}

func (c *Client) do(ctx context.Context, client *http.Client, r Request) (*http.Response, error) {
	target := strings.TrimSuffix(c.base.String(), "/") + r.Path
	req, err := http.NewRequestWithContext(ctx, r.Method, target, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", cmp.Or(r.Accept, JSON))
	if r.Body != nil {
		req.Header.Set("Content-Type", cmp.Or(r.ContentType, JSON))
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, c.transportError(err)
	}
	if resp.StatusCode/100 != 2 {
		if resp.StatusCode == http.StatusUnauthorized {
			// A connection keeps the certificate that it began with, which may have been renewed since.
			defer c.transport.CloseIdleConnections()
		}
		defer func() { _ = resp.Body.Close() }()
		return nil, newStatusError(req.Method, r.Path, resp)
	}
	return resp, nil
}
