package rewrite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// How long one request is retried: through a restart of the server, and
	// through a spell in which it sheds load.
	outagePatience   = 20 * time.Second
	throttlePatience = 5 * time.Minute
	maxPause         = time.Minute

	// maxAnswer is well above the largest object, and a page of them.
	maxAnswer = 16 << 20
)

// client paces and retries a rewrite's requests.
type client struct {
	api     *apiserver.Client
	limiter *rate.Limiter
	pace    *pace
	// accept is the encodings in which to read an object.
	accept string
	// notice is told when the server has been turning requests away for a while.
	notice func(message string)

	mu sync.Mutex
	// notBefore holds back every request: a server that turns one away is not
	// helped by the others.
	notBefore time.Time
	noticedAt time.Time
}

func newClient(api *apiserver.Client, qps float64, concurrency int) *client {
	limit := rate.Inf
	if qps > 0 {
		limit = rate.Limit(qps)
	}
	return &client{api: api, limiter: rate.NewLimiter(limit, 1), pace: newPace(concurrency), accept: accept, notice: func(string) {}}
}

// answer is the body of a response.
type answer struct {
	body        []byte
	contentType string
}

// do returns a *failure if the server refuses this request in particular.
// Repeating a PUT is safe, because its body names a resourceVersion and a UID.
func (c *client) do(ctx context.Context, req apiserver.Request) (answer, error) {
	var failingSince time.Time
	for backoff := 100 * time.Millisecond; ; backoff = min(2*backoff, 2*time.Second) {
		if err := c.wait(ctx); err != nil {
			return answer{}, err
		}
		start := time.Now()
		a, err := c.once(ctx, req)
		c.gauge(req, start, err)
		if err == nil || ctx.Err() != nil {
			return a, ctx.Err()
		}
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return answer{}, &failure{final: true, reason: "the API server's answer is too large"}
		}
		pause, patience := backoff, outagePatience
		if status, ok := errors.AsType[*apiserver.StatusError](err); ok {
			if !overloaded(status) {
				return answer{}, explain(err)
			}
			pause = max(pause, min(status.RetryAfter, maxPause))
			if status.Code == http.StatusTooManyRequests {
				patience = throttlePatience
			}
			err = fmt.Errorf("the API server at %s keeps answering %d %s", c.api.URL(), status.Code, http.StatusText(status.Code))
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if time.Since(failingSince) > patience {
			return answer{}, fault.Unknown(err)
		}
		c.pause(pause, err)
	}
}

// gauge adapts the pace to how a request went. A LIST may take long on a healthy
// server, and a GET fails with 500 for an object that does not decrypt.
func (c *client) gauge(req apiserver.Request, start time.Time, err error) {
	write := req.Method == http.MethodPut
	status, answered := errors.AsType[*apiserver.StatusError](err)
	switch {
	case err != nil && (!answered || overloaded(status) || status.Code == http.StatusGatewayTimeout):
		c.pace.strained(start)
	case write && (time.Since(start) > slowWrite || apiserver.Code(err) == http.StatusInternalServerError):
		c.pace.strained(start)
	case write && err == nil && !strings.HasSuffix(req.Path, dryRun): // which is quicker than any write
		c.pace.answered(time.Since(start))
	}
}

func overloaded(status *apiserver.StatusError) bool {
	switch status.Code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable:
		return !webhookDenial.MatchString(status.Message) && !conversionOutage.MatchString(status.Message)
	}
	return false
}

func (c *client) once(ctx context.Context, req apiserver.Request) (answer, error) {
	resp, err := c.api.Do(ctx, req)
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxAnswer))
	return answer{body, resp.Header.Get("Content-Type")}, err
}

// pause holds back every request, and tells of a long pause once a minute.
func (c *client) pause(d time.Duration, cause error) {
	c.mu.Lock()
	if until := time.Now().Add(d); until.After(c.notBefore) {
		c.notBefore = until
	}
	tell := d >= time.Second && time.Since(c.noticedAt) > time.Minute
	if tell {
		c.noticedAt = time.Now()
	}
	c.mu.Unlock()
	if tell {
		c.notice("backing off: " + fault.Message(cause))
	}
}

func (c *client) wait(ctx context.Context) error {
	for {
		c.mu.Lock()
		d := time.Until(c.notBefore)
		c.mu.Unlock()
		if d <= 0 {
			return c.limiter.Wait(ctx)
		}
		if err := sleep(ctx, d); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
