package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/keyturn-project/keyturn/internal/kube/wire"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// ErrDown means that nothing listens at the server's address. It is evidence
// that the server is not running, which a timeout or a reset is not.
var ErrDown = errors.New("connection refused")

func (c *Client) transportError(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	// A proxy's refusal has the operation "proxyconnect" or "socks connect".
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && errors.Is(err, syscall.ECONNREFUSED) {
		err = ErrDown
	}
	return fmt.Errorf("cannot reach the API server at %s: %w", c.URL(), err)
}

// StatusError is an answer other than 2xx.
type StatusError struct {
	Method, Path string
	Code         int
	// Message is the server's own text. In answer to a write it comes from
	// webhooks and validation too, and may quote the object.
	Message string
	// Causes are the fields that the server found fault with, if it says.
	Causes     []metav1.StatusCause
	RetryAfter time.Duration
}

// Code returns the HTTP status of a *StatusError, and 0 for any other error.
func Code(err error) int {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.Code
	}
	return 0
}

func newStatusError(method, path string, resp *http.Response) *StatusError {
	e := &StatusError{Method: method, Code: resp.StatusCode}
	e.Path, _, _ = strings.Cut(path, "?")
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	status := decodeStatus(body)
	e.Message = cmp.Or(status.Message, strings.TrimSpace(strings.ToValidUTF8(string(body), "?")))
	if status.Details != nil {
		e.Causes = status.Details.Causes
	}
	return e
}

// decodeStatus returns the zero Status for a body that is none.
func decodeStatus(body []byte) (status metav1.Status) {
	var envelope runtime.Unknown
	if rest, ok := strings.CutPrefix(string(body), wire.Magic); ok && envelope.Unmarshal([]byte(rest)) == nil {
		_ = status.Unmarshal(envelope.Raw)
	} else {
		_ = json.Unmarshal(body, &status)
	}
	return status
}

// An admission plugin answers 403 too; only the authorizer words it like this.
var authorizerDenial = regexp.MustCompile(`forbidden: User "(?:[^"\\]|\\.)*" cannot [a-z]+ (?:resource|path) "`)

// Unauthorized reports whether the credentials are at fault, rather than the
// object: the server does not accept them, or they lack a permission.
func (e *StatusError) Unauthorized() bool {
	return e.Code == http.StatusUnauthorized || e.Code == http.StatusForbidden && authorizerDenial.MatchString(e.Message)
}

func (e *StatusError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the answer in words, with a hint if the credentials are at fault.
func (e *StatusError) Unwrap() error {
	head := fault.Errorf("the API server answered %s %s with %d %s", e.Method, text.Safe(e.Path), e.Code, http.StatusText(e.Code))
	switch {
	case e.Code == http.StatusUnauthorized:
		return head.WithHint("the kubeconfig's credentials have expired or are another cluster's; new ones need the RBAC rule %s", e.Rule())
	case e.Unauthorized():
		return head.WithHint("give the kubeconfig's user the RBAC rule %s", e.Rule())
	case e.Message == "":
		return head
	}
	return fmt.Errorf("%w: %.500s", head, text.Safe(e.Message))
}

// Rule returns the RBAC rule that allows the request, read from its path the
// way the server reads it.
func (e *StatusError) Rule() string {
	factory := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := factory.NewRequestInfo(&http.Request{Method: e.Method, URL: &url.URL{Path: e.Path}})
	if err != nil || !info.IsResourceRequest {
		return fmt.Sprintf("{nonResourceURLs: [%q], verbs: [%q]}", e.Path, strings.ToLower(e.Method))
	}
	resource := strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/")
	return fmt.Sprintf("{apiGroups: [%q], resources: [%q], verbs: [%q]}", info.APIGroup, resource, info.Verb)
}
