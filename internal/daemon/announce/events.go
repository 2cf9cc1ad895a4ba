package announce

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// maxMessage is the events.k8s.io API's limit.
const maxMessage = 1024

func (a *Announcer) ofStatus(s status.Status) *corev1.Event {
	if s.Phase == status.InSync {
		return a.event(a.Clock.Now(), corev1.EventTypeNormal, string(s.Phase), s.Message)
	}
	message := fmt.Sprintf("%s: %s", s.Reason, s.Message)
	if s.Hint != "" {
		message += "; hint: " + s.Hint
	}
	return a.event(a.Clock.Now(), corev1.EventTypeWarning, string(s.Phase), message)
}

// ofHistory turns a kind such as "rotation-started" into the reason RotationStarted.
func (a *Announcer) ofHistory(e statedir.Event) *corev1.Event {
	var reason strings.Builder
	for word := range strings.FieldsFuncSeq(string(e.Kind), func(r rune) bool { return r == '-' }) {
		if word == "id" {
			word = "ID"
		}
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	kind := corev1.EventTypeNormal
	if slices.Contains([]statedir.EventKind{statedir.Foreign, statedir.Restored}, e.Kind) {
		kind = corev1.EventTypeWarning
	}
	message := e.Detail
	if e.Hash != "" {
		message = strings.TrimSpace(fmt.Sprintf("%s (config %s)", e.Detail, text.ShortHash(e.Hash)))
	}
	return a.event(e.Time, kind, reason.String(), message)
}

func (a *Announcer) event(at time.Time, kind, reason, message string) *corev1.Event {
	message = text.Safe(message)
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage-3], "") + "..."
	}
	return &corev1.Event{
		// The name is chosen once, so that a retry cannot make a second Event.
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("keyturn.%x.%s", at.UnixNano(), strings.ToLower(rand.Text()[:6])), Labels: labels},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: ConfigMapName(a.Member)},
		Source:         corev1.EventSource{Component: "keyturn", Host: a.Member},
		FirstTimestamp: metav1.NewTime(at), LastTimestamp: metav1.NewTime(at), Count: 1,
		Type: kind, Reason: reason, Message: message,
	}
}

func create(ctx context.Context, api *apiserver.Client, event *corev1.Event) error {
	body, err := json.Marshal(event)
	if err != nil {
		return err
	}
	_, err = api.Bytes(ctx, apiserver.Request{Method: http.MethodPost, Path: kubeSystem + "/events", Body: body})
	if apiserver.Code(err) == http.StatusConflict {
		return nil // an earlier try got through
	}
	return err
}
