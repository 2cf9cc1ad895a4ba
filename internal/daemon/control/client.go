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
	"os"
	"path/filepath"
	"reflect"
	"time"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

var errOlder = fault.Unknown(fault.Errorf("the daemon is older than this command").WithHint("upgrade it too"))

// client talks to the daemon of one state directory.
type client struct {
	dir  string
	http http.Client
}

// NewClient returns the daemon of a state directory. Each call connects anew.
func NewClient(stateDir string) Daemon {
	c := &client{stateDir, http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, stateDir) },
		DisableKeepAlives: true,
	}}}
	var d Daemon
	for call, function := range reflect.ValueOf(&d).Elem().Fields() {
		function.Set(reflect.MakeFunc(call.Type, func(args []reflect.Value) []reflect.Value { return c.invoke(call, args) }))
	}
	return d
}

// invoke turns the arguments of one of Daemon's functions into a request, and the answer into its results.
func (c *client) invoke(call reflect.StructField, args []reflect.Value) []reflect.Value {
	limit, _ := time.ParseDuration(call.Tag.Get("limit")) // a test checks the tags
	ctx, cancel := context.WithTimeout(args[0].Interface().(context.Context), limit)
	defer cancel()
	var in, out any
	if len(args) > 1 {
		in = args[1].Interface()
	}
	var results []reflect.Value
	if call.Type.NumOut() > 1 {
		result := reflect.New(call.Type.Out(0))
		out, results = result.Interface(), []reflect.Value{result.Elem()}
	}
	err := c.send(ctx, call.Tag.Get("call"), in, &out)
	return append(results, reflect.ValueOf(&err).Elem())
}

func (c *client) send(ctx context.Context, name string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://keyturn/v1/"+name, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return c.unreachable(err)
	}
	defer func() { _ = resp.Body.Close() }()
	var f failure
	switch dec := json.NewDecoder(resp.Body); {
	case resp.StatusCode == http.StatusOK:
		if err := dec.Decode(out); err != nil {
			return c.unreachable(err)
		}
		return nil
	case resp.StatusCode == http.StatusNotFound:
		return errOlder
	case dec.Decode(&f) != nil:
		return fault.Unknown(fmt.Errorf("the daemon answered %s", resp.Status))
	}
	err = fault.Errorf("%s", f.Message).WithHint("%s", f.Hint)
	if f.Unknown {
		return fault.Unknown(err)
	}
	return err
}

func (c *client) unreachable(err error) error {
	hint := `start the daemon ("systemctl start keyturn", or "keyturn run"), or give this command its --state-dir`
	if _, missing := os.Stat(filepath.Join(c.dir, statedir.ManifestCopy)); missing == nil {
		hint = `"crictl ps -a --name keyturn", or for a service "systemctl status keyturn", shows why; ` +
			`if keyturn is gone, as a sidecar is after "kubeadm upgrade", "keyturn install kubeadm --apply" puts it back`
	}
	if errors.Is(err, fs.ErrPermission) {
		hint = "run this as the daemon's user"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fault.Unknown(fault.Errorf("no daemon answers in %s: %w", c.dir, err).WithHint("%s", hint))
}
