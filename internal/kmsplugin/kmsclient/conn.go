package kmsclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// ErrUnreachable marks a call that found nobody on the socket. Such a call
// costs the KMS nothing, so it may be repeated often.
var ErrUnreachable = errors.New("cannot reach the plugin")

var errClosed = errors.New("the connection to the plugin has been closed")

// maxOvertime is how much longer than its timeout a Status call is heard out. A
// plugin retries a sealed Vault for some seconds, and only then says what is wrong.
const maxOvertime = 3 * time.Second

// conn is a gRPC channel that remembers why it last failed to connect.
type conn struct {
	*grpc.ClientConn
	dialErr atomic.Pointer[error]
}

// call runs one RPC within the provider's timeout, and words its error.
func (c *Client) call(ctx context.Context, method string, rpc func(context.Context, *grpc.ClientConn) error) error {
	cc, err := c.open(ctx)
	if err != nil {
		return err
	}
	timeout, start := c.entry.KMS.Timeout, time.Now()
	var overtime time.Duration
	if method == "Status" {
		overtime = min(timeout, maxOvertime)
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout+overtime)
	defer cancel()
	err = rpc(callCtx, cc.ClientConn)
	if err == nil {
		if overtime == 0 || time.Since(start) <= timeout {
			return nil
		}
		err = status.Error(codes.DeadlineExceeded, "") // kube-apiserver would have given up
	}
	// gRPC would now back off for up to two minutes. With the channel gone,
	// the next call tries the socket afresh and nothing runs in between.
	if cc.GetState() == connectivity.TransientFailure {
		c.discard(cc)
	}

	st, dialErr := status.Convert(err), cc.dialErr.Load()
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", method, ctx.Err())
	case dialErr != nil:
		return fmt.Errorf("%w at %s: %w", ErrUnreachable, text.Safe(c.entry.KMS.Endpoint), *dialErr)
	case st.Code() == codes.DeadlineExceeded:
		return fmt.Errorf("%s: the plugin did not answer within %s; its log may say why", method, timeout)
	case st.Code() == codes.Unimplemented:
		return fmt.Errorf("%s: the plugin does not speak %s; check the provider's apiVersion", method, c.entry.Key.Provider)
	}
	return &statusError{method: method, status: st}
}

func (c *Client) open(ctx context.Context) (*conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	if c.conn != nil {
		return c.conn, nil
	}
	cc, err := c.newConn(ctx)
	c.conn = cc
	return cc, err
}

func (c *Client) newConn(ctx context.Context, options ...grpc.DialOption) (*conn, error) {
	cc := &conn{}
	address := locate(ctx, c.address)
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, "unix", address)
		if err != nil {
			if syscallErr, ok := errors.AsType[*os.SyscallError](err); ok {
				err = syscallErr.Err // the rest repeats the path
			}
			cc.dialErr.Store(&err)
			return nil, err
		}
		cc.dialErr.Store(nil)
		c.connections.Add(1)
		return socket, nil
	}
	var err error
	// With no idle timeout, a connection ends only because its plugin has.
	options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial), grpc.WithIdleTimeout(0))
	cc.ClientConn, err = grpc.NewClient("passthrough:///localhost", options...)
	if err != nil {
		return nil, fmt.Errorf("setting up gRPC: %w", err)
	}
	return cc, nil
}

func (c *Client) discard(cc *conn) {
	c.mu.Lock()
	if c.conn == cc {
		c.conn = nil
	}
	c.mu.Unlock()
	_ = cc.Close() // fails only if another call closed it first
}

// statusError is a plugin's own answer, made safe to print.
type statusError struct {
	method string
	status *status.Status
}

func (e *statusError) Error() string {
	return fmt.Sprintf("%s: %s: %s", e.method, e.status.Code(), oneLine(e.status.Message()))
}

// oneLine flattens a plugin's message. Vault's run to five lines.
func oneLine(message string) string { return text.Safe(strings.Join(strings.Fields(message), " ")) }

// GRPCStatus lets status.Code see through the error.
func (e *statusError) GRPCStatus() *status.Status { return e.status }
