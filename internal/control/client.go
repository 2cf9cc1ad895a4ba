package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"time"

	"github.com/keyturn-project/keyturn/internal/fault"
)

// How long a call may take. One that changes something waits for the pass under way.
const (
	quick   = 10 * time.Second
	patient = 2 * time.Minute
	scan    = time.Hour
)

// Client talks to the daemon of one state directory.
type Client struct {
	dir  string
	http http.Client
}

// NewClient returns a client. It does not connect.
func NewClient(stateDir string) *Client {
	return &Client{stateDir, http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, stateDir) },
		DisableKeepAlives: true,
	}}}
}

// Report is Daemon.Report.
func (c *Client) Report(ctx context.Context) (Report, error) {
	return call[Report](ctx, c, quick, "report", None{})
}

// Approve is Daemon.Approve. The result has the source's whole hash.
func (c *Client) Approve(ctx context.Context, a Approval) (Approval, error) {
	return call[Approval](ctx, c, patient, "approve", a)
}

// AskRewrite is Daemon.AskRewrite.
func (c *Client) AskRewrite(ctx context.Context, sourceHash string) error {
	_, err := call[None](ctx, c, patient, "ask-rewrite", sourceHash)
	return err
}

// Stale is Daemon.Stale.
func (c *Client) Stale(ctx context.Context) (Staleness, error) {
	return call[Staleness](ctx, c, scan, "stale", None{})
}

// Rescan is Daemon.Rescan.
func (c *Client) Rescan(ctx context.Context) error {
	_, err := call[None](ctx, c, quick, "rescan", None{})
	return err
}

// RemoveMember is Daemon.RemoveMember.
func (c *Client) RemoveMember(ctx context.Context, r Removal) error {
	_, err := call[None](ctx, c, patient, "remove-member", r)
	return err
}

func call[Out, In any](ctx context.Context, c *Client, limit time.Duration, name string, in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://keyturn/v1/"+name, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return out, c.unreachable(err)
	}
	defer func() { _ = resp.Body.Close() }()
	var f failure
	switch dec := json.NewDecoder(resp.Body); {
	case resp.StatusCode == http.StatusOK:
		if err := dec.Decode(&out); err != nil {
			return out, c.unreachable(err)
		}
		return out, nil
	case dec.Decode(&f) != nil:
		return out, fault.Unknown(fault.Errorf("the daemon answered %s", resp.Status).WithHint("it may be older than this command"))
	case f.Unknown:
		return out, fault.Unknown(errors.New(f.Message))
	}
	return out, errors.New(f.Message)
}

func (c *Client) unreachable(err error) error {
	hint := `start "keyturn run", or give this command the daemon's --state-dir`
	if errors.Is(err, fs.ErrPermission) {
		hint = "run this as the daemon's user"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fault.Unknown(fault.Errorf("no daemon answers in %s: %w", c.dir, err).WithHint("%s", hint))
}
