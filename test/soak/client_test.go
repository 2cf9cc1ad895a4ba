//go:build soak

package soak

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
)

// cannotDecrypt matches a server that lacks an object's key. No fault excuses that.
var cannotDecrypt = regexp.MustCompile(`no matching (prefix|key)|invalid (padding|PKCS7)|message authentication failed|` +
	`output array was not large enough|tried to read encrypted data`)

// valuePrefix starts each value that the client goes on writing. Its length suits base64.
const valuePrefix = "soaked-value"

// encode returns a value as the client sends it, which suits both resources.
func encode(value string) string { return base64.StdEncoding.EncodeToString([]byte(value)) }

type object struct{ resource, name string }

// client writes Secrets and ConfigMaps through all the faults, and remembers them.
type client struct {
	c    *campaign
	halt func()

	mu sync.Mutex // held during a request
	// values has, for each object, its last acknowledged value and those of
	// the later writes whose answer was lost.
	values map[object][]string
}

func startClient(c *campaign, seed uint64) *client {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	cl := &client{c: c, values: map[object][]string{}, halt: func() { cancel(); wg.Wait() }}
	c.t.Cleanup(cl.halt)
	for n := range 100 { // enough for a fault to catch a rewrite midway
		cl.write(c.members[0], object{"secrets", fmt.Sprint("first-", n)}, fmt.Sprint("first-", n))
	}
	cl.write(c.members[0], object{"configmaps", "first"}, valuePrefix)
	random := rand.New(rand.NewPCG(^seed, 0))
	wg.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			// Cold objects are written once, so only a rewrite moves them. Hot ones race it.
			o := object{[]string{"secrets", "secrets", "configmaps"}[random.IntN(3)], fmt.Sprint("hot-", random.IntN(8))}
			if n%10 == 0 {
				o.name = fmt.Sprint("cold-", n)
			}
			cl.write(c.members[random.IntN(len(c.members))], o, fmt.Sprint(valuePrefix, n))
			objects := cl.objects()
			for _, m := range c.members {
				_ = cl.read(m, o) // being unavailable is no failure during a fault
				if len(objects) > 0 {
					_ = cl.read(m, objects[random.IntN(len(objects))])
				}
			}
			time.Sleep(500 * time.Millisecond)
		}
	})
	return cl
}

func (cl *client) objects() []object {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return slices.Collect(maps.Keys(cl.values))
}

func (o object) collection() string { return "/api/v1/namespaces/default/" + o.resource }

func code(err error) int {
	if status, ok := errors.AsType[*testenv.StatusError](err); ok {
		return status.Code
	}
	return 0
}

// write reports whether the write was acknowledged.
func (cl *client) write(m *member, o object, value string) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	value = encode(value)
	body := fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"value": %q}}`, o.name, value)
	_, err := m.API.Do(http.MethodPut, o.collection()+"/"+o.name, body)
	known := len(cl.values[o]) > 0
	if code(err) == http.StatusNotFound && !known {
		_, err = m.API.Do(http.MethodPost, o.collection(), body)
	}
	if err == nil {
		cl.c.counts.add("client: writes acknowledged")
		cl.values[o] = []string{value}
		return true
	}
	cl.c.counts.add("client: writes not acknowledged")
	if known {
		cl.values[o] = append(cl.values[o], value)
	}
	if cannotDecrypt.MatchString(err.Error()) {
		cl.c.t.Errorf("%s cannot update %v: %v", m.Name, o, err)
	}
	return false
}

// allow notes a value that someone else may give to an object.
func (cl *client) allow(o object, value string) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.values[o] = append(cl.values[o], encode(value))
}

// valuesDuring runs f between two of the client's requests, and returns the values that the objects may have then.
func (cl *client) valuesDuring(f func() error) (map[object][]string, error) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return maps.Clone(cl.values), f()
}

// read fails the test on a wrong answer, and returns an error if there was none.
func (cl *client) read(m *member, o object) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	want := cl.values[o]
	if len(want) == 0 {
		return nil
	}
	body, err := m.API.Do(http.MethodGet, o.collection()+"/"+o.name, "")
	var got struct{ Data struct{ Value string } }
	switch {
	case err != nil && code(err) != http.StatusNotFound && !cannotDecrypt.MatchString(err.Error()):
		cl.c.counts.add("client: reads unanswered")
		return err
	case err != nil:
		cl.c.t.Errorf("%s has lost %v: %v", m.Name, o, err)
	case json.Unmarshal(body, &got) != nil || !slices.Contains(want, got.Data.Value):
		cl.c.t.Errorf("%s has %s for %v, want one of %q", m.Name, body, o, want)
	default:
		cl.c.counts.add("client: reads correct")
	}
	return nil
}

// readFromAll requires an object's value from every server. It calls pause between attempts.
func (cl *client) readFromAll(o object, pause func()) {
	for _, m := range cl.c.members {
		testenv.Eventually(cl.c.t, func() error {
			err := cl.read(m, o)
			if err != nil {
				pause()
			}
			return err
		})
	}
}

// readBack does that for every object.
func (cl *client) readBack(pause func()) {
	objects := cl.objects()
	for _, o := range objects {
		cl.readFromAll(o, pause)
	}
	cl.c.note("read-backs", len(objects), "objects from every server")
}
