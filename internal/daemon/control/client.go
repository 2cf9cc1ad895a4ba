package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// How long a call may take: one that the daemon answers from memory or its disk,
// one that asks etcd, and one that may scan it.
const (
	quick   = 10 * time.Second
	patient = 2 * time.Minute
	scan    = time.Hour
)

var errOlder = fault.Unknown(fault.Errorf("the daemon is older than this command").WithHint("upgrade it too"))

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
	return call[Report](ctx, c, quick, "report", none{})
}

// Approve is Daemon.Approve.
func (c *Client) Approve(ctx context.Context, a Approval) (Approval, error) {
	return call[Approval](ctx, c, quick, "approve", a)
}

// AskRewrite is Daemon.AskRewrite.
func (c *Client) AskRewrite(ctx context.Context, sourceHash string) error {
	_, err := call[none](ctx, c, quick, "ask-rewrite", sourceHash)
	return err
}

// Refresh is Daemon.Refresh. A daemon that is older than this command can only Report.
func (c *Client) Refresh(ctx context.Context) (Report, error) {
	r, err := call[Report](ctx, c, scan, "refresh", none{})
	if errors.Is(err, errOlder) {
		return c.Report(ctx)
	}
	return r, err
}

// Strands is Daemon.Strands.
func (c *Client) Strands(ctx context.Context) ([]Stranded, error) {
	return call[[]Stranded](ctx, c, scan, "strands", none{})
}

// Check is Daemon.Check.
func (c *Client) Check(ctx context.Context, source Source) (*check.Result, error) {
	return call[*check.Result](ctx, c, scan, "check", source)
}

// Keys is Daemon.Keys.
func (c *Client) Keys(ctx context.Context) (Keys, error) {
	return call[Keys](ctx, c, patient, "keys", none{})
}

// Revoke is Daemon.Revoke.
func (c *Client) Revoke(ctx context.Context, next config.Shape) ([]string, error) {
	return call[[]string](ctx, c, patient, "revoke", next)
}

// SwapRotations is Daemon.SwapRotations.
func (c *Client) SwapRotations(ctx context.Context, r ledger.Rotations) error {
	_, err := call[none](ctx, c, patient, "swap-rotations", r)
	return err
}

// Route is Daemon.Route.
func (c *Client) Route(ctx context.Context, source []byte) ([]status.Step, error) {
	return call[[]status.Step](ctx, c, patient, "route", source)
}

// Stale is Daemon.Stale.
func (c *Client) Stale(ctx context.Context) (Staleness, error) {
	return call[Staleness](ctx, c, scan, "stale", none{})
}

// Rescan is Daemon.Rescan.
func (c *Client) Rescan(ctx context.Context) error {
	_, err := call[none](ctx, c, quick, "rescan", none{})
	return err
}

// RemoveMember is Daemon.RemoveMember.
func (c *Client) RemoveMember(ctx context.Context, r Removal) error {
	_, err := call[none](ctx, c, patient, "remove-member", r)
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
	case resp.StatusCode == http.StatusNotFound:
		return out, errOlder
	case dec.Decode(&f) != nil:
		return out, fault.Unknown(fmt.Errorf("the daemon answered %s", resp.Status))
	}
	if err = fault.Errorf("%s", f.Message).WithHint("%s", f.Hint); f.Unknown {
		err = fault.Unknown(err)
	}
	return out, err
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
