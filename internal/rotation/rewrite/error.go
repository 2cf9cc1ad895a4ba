package rewrite

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// NotWritingError means that the API server stores a resource under another key
// than the config's, so that rewriting would get nowhere.
type NotWritingError struct {
	Resource string
	// Want and Got are keys, with their key IDs if those are what differs.
	Want, Got string
}

func (e *NotWritingError) Error() string { return e.Unwrap().Error() }

func (e *NotWritingError) Unwrap() error {
	return fault.Errorf("the API server writes %s under %s, not under %s", text.Safe(e.Resource), text.Safe(e.Got), text.Safe(e.Want)).
		WithHint(`run this again once every API server has loaded the new write key; each polls once a minute, and "keyturn status" shows how far they are`)
}

// failure is why one object was not rewritten. The rest go on.
type failure struct {
	reason string
	// final is set if asking again would get the same answer.
	final bool
	// remedy is set if the object is a Leftover.
	remedy string
	// held means that the server would take the object, and might change it.
	held bool
}

func hold(format string, args ...any) *failure {
	return &failure{final: true, held: true, reason: fmt.Sprintf(format, args...)}
}

// holdIfRefused is for a check that the server refused, and that a write could do without.
func holdIfRefused(err error, doubt string) error {
	f, refused := errors.AsType[*failure](err)
	if !refused || f.held || f == errNotFound || f == errConflict {
		return err
	}
	return hold("%s: %s", doubt, f.reason)
}

func (f *failure) Error() string { return f.reason }

var (
	// These reasons are shown only if etcd still has the object afterwards.
	errNotFound = &failure{reason: "etcd holds it, but the API server finds no such object, or no such namespace; create the namespace again if it is missing"}
	errConflict = &failure{reason: "it kept changing while it was being rewritten"}
)

// The server writes these words itself, ahead of whatever a webhook or a policy says.
var (
	webhookDenial = regexp.MustCompile(`^admission webhook "([\w.-]+)" denied the request`)
	webhookOutage = regexp.MustCompile(`^Internal error occurred: failed calling webhook "([\w.-]+)"`)
	noDryRun      = regexp.MustCompile(`^admission webhook "([\w.-]+)" does not support dry run`)
	policyDenial  = regexp.MustCompile(`^\S+ "[^"]*" is forbidden: (\w+AdmissionPolicy '[\w.-]+')`)
	fieldPath     = regexp.MustCompile(`^[A-Za-z.]*`)
)

var conversionOutage = regexp.MustCompile(`conversion webhook for \S+, Kind=`)

// pluginDenials are the built-in admission plugins that judge an update, by words of theirs.
var pluginDenials = []struct {
	words  *regexp.Regexp
	reason string
}{
	{regexp.MustCompile(`is forbidden: violates PodSecurity`), "PodSecurity: it violates its namespace's level"},
	{regexp.MustCompile(`is forbidden: (exceeded|failed|insufficient|status unknown for) quota`), "ResourceQuota: it does not fit a quota of its namespace"},
	{regexp.MustCompile(`is forbidden: \[?(minimum|maximum) \S+ usage per`), "LimitRanger: it is outside a LimitRange of its namespace"},
}

func admissionDenial(message string) *failure {
	for _, plugin := range pluginDenials {
		if plugin.words.MatchString(message) {
			return &failure{final: true, reason: "denied by the admission plugin " + plugin.reason}
		}
	}
	return &failure{final: true, reason: "the credentials allow the update, but one of the API server's admission plugins forbids it"}
}

// explain turns the server's refusal into a failure. It passes on none of the
// server's message, in which webhooks, policies and validation quote values.
func explain(err error) error {
	status, ok := errors.AsType[*apiserver.StatusError](err)
	if !ok {
		return err
	}
	// A webhook picks its own status code, so the code is looked at last.
	if m := webhookDenial.FindStringSubmatch(status.Message); m != nil {
		return &failure{final: true, reason: fmt.Sprintf("denied by the admission webhook %q", m[1])}
	}
	if m := webhookOutage.FindStringSubmatch(status.Message); m != nil {
		return &failure{reason: fmt.Sprintf("the API server could not call the admission webhook %q", m[1])}
	}
	if m := policyDenial.FindStringSubmatch(status.Message); m != nil {
		return &failure{final: true, reason: "denied by " + m[1]}
	}
	if m := noDryRun.FindStringSubmatch(status.Message); m != nil {
		return hold("the admission webhook %q allows no dry run, which would show whether a write changes it", m[1])
	}
	switch {
	case conversionOutage.MatchString(status.Message):
		return &failure{reason: "the conversion webhook of its CustomResourceDefinition fails"}
	case status.Code == http.StatusUnauthorized:
		return &apiserver.StatusError{Method: status.Method, Path: status.Path, Code: status.Code}
	case status.Unauthorized():
		return &failure{final: true, reason: "the credentials lack the RBAC rule " + status.Rule()}
	case status.Code == http.StatusForbidden && status.Method == http.MethodPut:
		return admissionDenial(status.Message)
	case status.Code == http.StatusNotFound:
		return errNotFound
	case status.Code == http.StatusConflict:
		return errConflict
	case status.Code == http.StatusUnprocessableEntity && len(status.Causes) > 0:
		return &failure{final: true, reason: strings.TrimSuffix("it no longer passes validation at "+fieldPath.FindString(status.Causes[0].Field), " at ")}
	}
	reason := fmt.Sprintf("the API server answered %s with %d %s", status.Method, status.Code, http.StatusText(status.Code))
	if status.Code == http.StatusInternalServerError && status.Method == http.MethodGet {
		reason += `; "keyturn scan" shows whether it decrypts`
	}
	return &failure{final: status.Code < http.StatusInternalServerError, reason: reason}
}
