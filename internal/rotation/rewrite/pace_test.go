package rewrite

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func places(p *pace) (n int) {
	for p.tryEnter() {
		n++
	}
	for range n {
		p.leave()
	}
	return n
}

func TestPaceFollowsTheServer(t *testing.T) {
	const prompt = time.Millisecond
	put, get := apiserver.Request{Method: http.MethodPut}, apiserver.Request{}
	for name, tc := range map[string]struct {
		req  apiserver.Request
		took time.Duration
		err  error
		want int
	}{
		"prompt write":  {put, prompt, nil, 8},
		"slow write":    {put, 2 * time.Second, nil, 4},
		"slow list":     {get, 2 * time.Second, nil, 8},
		"throttled":     {get, prompt, &apiserver.StatusError{Code: 429}, 4},
		"timed out":     {put, prompt, &apiserver.StatusError{Code: 504}, 4},
		"failed write":  {put, prompt, &apiserver.StatusError{Code: 500}, 4},
		"undecryptable": {get, prompt, &apiserver.StatusError{Code: 500}, 8},
		"conflict":      {put, prompt, &apiserver.StatusError{Code: 409}, 8},
		"cut off":       {get, prompt, errors.New("reset"), 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, start := newClient(nil, 0, 8), time.Now()
			time.Sleep(tc.took)
			for range 8 { // all were in flight together
				c.gauge(tc.req, start, tc.err)
			}
			fx.Equal(t, name, places(c.pace), tc.want)
			for range 100 {
				c.gauge(put, time.Now(), nil)
			}
			fx.Equal(t, "after "+name, places(c.pace), 8)
		})
	}
}

func TestAdaptivePaceFindsWhatTheServerTakes(t *testing.T) {
	p := newPace(0)
	// Each server serves so many writes at once, and queues the rest.
	for _, server := range []struct {
		places int
		write  time.Duration
	}{{16, 10 * time.Millisecond}, {2, 10 * time.Millisecond}, {8, 200 * time.Millisecond}, {1000, time.Millisecond}} {
		for n := range 3000 {
			window := places(p)
			p.answered(server.write * time.Duration(max(window, server.places)) / time.Duration(server.places))
			if settled := n > 2000; settled && (window < min(server.places, mostAdaptive) || window > min(2*server.places, mostAdaptive)) {
				t.Fatalf("%d in flight on a server with %d places", window, server.places)
			}
		}
	}
}
