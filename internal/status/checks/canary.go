package checks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// canaryMeta chooses the name here rather than by generateName, so that a
// canary can be deleted even if the answer to its creation is lost.
func (s *subject) canaryMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: cmp.Or(s.Namespace, DefaultNamespace),
		Name:      "keyturn-canary-" + strings.ToLower(rand.Text()[:10]),
		Labels:    map[string]string{"app.kubernetes.io/managed-by": "keyturn"},
	}
}

// withCanary creates object, calls use with its path, and deletes it whatever
// has happened, an interruption included.
func (s *subject) withCanary(ctx context.Context, root, plural string, object metav1.Object, use func(path string) error) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	collection := root + "/namespaces/" + url.PathEscape(object.GetNamespace()) + "/" + plural
	path := collection + "/" + object.GetName()
	// The creation is seen through, or it could land after the deletion.
	send := func(r apiserver.Request) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
		defer cancel()
		_, err := s.API.Bytes(ctx, r)
		return apiError(err)
	}
	if err := ctx.Err(); err != nil {
		return fault.Unknown(err)
	}
	err = send(apiserver.Request{Method: http.MethodPost, Path: collection, Body: body})
	if apiserver.Code(err)/100 == 4 || errors.Is(err, apiserver.ErrDown) {
		return err // nothing was created
	}
	if err == nil {
		err = use(path)
	}
	cleanup := send(apiserver.Request{Method: http.MethodDelete, Path: path + "?propagationPolicy=Background"})
	if cleanup != nil && apiserver.Code(cleanup) != http.StatusNotFound {
		err = errors.Join(err, fmt.Errorf("%s may be left behind: %w", path, cleanup))
	}
	return err
}

func (s *subject) checkCanarySecret(ctx context.Context) (string, error) {
	switch {
	case s.API == nil:
		return "", errNoAPI
	case s.DryRun:
		return "", errDryRun
	}
	value := []byte(rand.Text())
	secret := &corev1.Secret{ObjectMeta: s.canaryMeta(), Data: map[string][]byte{"canary": value}}
	var stored string
	err := s.withCanary(ctx, "/api/v1", "secrets", secret, func(path string) (err error) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		if stored, err = s.findInEtcd(ctx, secret); err != nil {
			return err
		}
		var got corev1.Secret
		if err := s.API.Get(ctx, path, &got); err != nil {
			return apiError(err)
		}
		if !bytes.Equal(got.Data["canary"], value) {
			return errors.New("the canary Secret came back with other data than it was given")
		}
		return nil
	})
	return "a Secret was created, " + stored + ", read back and deleted", err
}

func (s *subject) findInEtcd(ctx context.Context, secret *corev1.Secret) (string, error) {
	if s.Etcd == nil {
		return "not looked for in etcd (no etcd flags)", nil
	}
	path := s.Etcd.Prefix() + "secrets/" + secret.Namespace + "/" + secret.Name
	resp, err := s.Etcd.For("secrets").Get(ctx, path)
	if err != nil {
		return "", fault.Unknown(fmt.Errorf("looking for the canary Secret in etcd: %w", err))
	}
	if len(resp.Kvs) == 0 {
		return "", fault.Errorf("the API server took the canary Secret, but etcd has no %s", path).
			WithHint("the --etcd-* flags and --kubeconfig must be for the same cluster")
	}
	var shape config.Shape
	file, noFile := s.file()
	if noFile == nil {
		shape = file.Shape()
	}
	got, _ := scan.KeyOf(resp.Kvs[0].Value, shape)
	if want := shape.WriteKey("secrets").Named(); noFile == nil && got != want {
		return "", fault.Errorf("the canary Secret was stored under %s, but the published file writes %s", got, want).
			WithHint("the API server has not loaded that file; a reload takes up to a minute")
	}
	return "seen in etcd under " + got.String(), nil
}
