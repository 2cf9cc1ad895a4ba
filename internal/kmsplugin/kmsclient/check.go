package kmsclient

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/util/wait"
	envelopev2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/keyturn-project/keyturn/internal/config"
)

var (
	errFragile   = errors.New("each such denial takes the plugin out of service for a while")
	errUnhealthy = errors.New("the plugin reports its health")
)

// RefusedError is about a value that a working plugin cannot decrypt.
type RefusedError struct {
	// KeyID is the one that the plugin encrypts with now.
	KeyID  string
	answer error
}

func (e *RefusedError) Error() string {
	return "the KMS works, but cannot decrypt the data key: " + e.answer.Error()
}

func (e *RefusedError) Unwrap() error { return e.answer }

// IsFragile reports whether err is about a denied Decrypt that made the plugin
// report ill health, which makes its API server unready. Do not try again before
// Backoff has passed.
func IsFragile(err error) bool { return errors.Is(err, errFragile) }

// IsRefused reports whether err is a *RefusedError.
func IsRefused(err error) bool { return errors.As(err, new(*RefusedError)) }

// Backoff returns the pauses before a denied Decrypt is repeated when nothing has changed.
func Backoff() wait.Backoff {
	return wait.Backoff{Duration: 5 * time.Minute, Factor: 2, Steps: math.MaxInt, Cap: time.Hour}
}

// Check asks what kube-apiserver asks of a plugin, and also has it decrypt
// something new. The key ID is empty for a v1 plugin.
func (c *Client) Check(ctx context.Context) (keyID string, err error) {
	if keyID, err = c.health(ctx); err != nil {
		return "", err
	}
	_, err = c.roundTrip(ctx, keyID)
	return keyID, err
}

// Open is Decrypt, except that it tells a value that the plugin cannot open,
// a *RefusedError, from an outage. Plugins agree on no status code for that. So the
// plugin has to turn the value down twice, and in between decrypt something new.
// Status is not asked, since a refusal alone makes some plugins report ill health.
func (c *Client) Open(ctx context.Context, sealed Sealed) ([]byte, error) {
	plain, err := c.Decrypt(ctx, sealed)
	if err == nil {
		return plain, nil
	}
	keyID, err := c.roundTrip(ctx, "")
	if err != nil {
		return nil, err
	}
	plain, err = c.Decrypt(ctx, sealed)
	if isFinal(err) {
		err = &RefusedError{KeyID: keyID, answer: err}
	}
	return plain, err
}

// isFinal reports whether err is a plugin's own answer, and not one that asks
// the caller to try later.
func isFinal(err error) bool {
	answer, ok := errors.AsType[*statusError](err)
	tryLater := []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.Canceled, codes.Aborted}
	return ok && !slices.Contains(tryLater, answer.status.Code())
}

func (c *Client) health(ctx context.Context) (keyID string, err error) {
	if c.entry.Key.Provider == config.KMSv1 {
		return "", c.version(ctx)
	}
	return c.status(ctx)
}

// roundTrip returns the key ID that the plugin has encrypted with. If it is told
// which one was reported, it also validates the answer to Encrypt.
func (c *Client) roundTrip(ctx context.Context, reported string) (keyID string, err error) {
	seed := make([]byte, 32) // some plugins take no other size
	_, _ = rand.Read(seed)   // never fails
	sealed, err := c.Encrypt(ctx, seed)
	if err == nil && reported != "" {
		err = validate(sealed, reported)
	}
	if err != nil {
		return "", err
	}
	plain, err := c.Decrypt(ctx, sealed)
	switch {
	case isFinal(err):
		if _, after := c.health(ctx); errors.Is(after, errUnhealthy) {
			err = fmt.Errorf("%w, and %w", err, errFragile)
		}
	case err == nil && !bytes.Equal(plain, seed):
		err = errors.New("the plugin decrypts to other bytes than it was given to encrypt")
	}
	return sealed.KeyID, err
}

func (c *Client) status(ctx context.Context) (keyID string, err error) {
	var resp *kmsv2.StatusResponse
	err = c.call(ctx, "Status", func(ctx context.Context, cc *grpc.ClientConn) (err error) {
		resp, err = kmsv2.NewKeyManagementServiceClient(cc).Status(ctx, &kmsv2.StatusRequest{})
		return err
	})
	switch {
	case err != nil:
		return "", err
	case resp.Healthz != "ok":
		return "", fmt.Errorf("%w as %q", errUnhealthy, oneLine(resp.Healthz))
	case resp.Version != envelopev2.KMSAPIVersionv2 && resp.Version != envelopev2.KMSAPIVersionv2beta1:
		return "", fmt.Errorf("the plugin reports API version %q, not v2", resp.Version)
	}
	if _, err := envelopev2.ValidateKeyID(resp.KeyId); err != nil {
		return "", fmt.Errorf("the plugin reports an unusable key ID: %w", err)
	}
	return resp.KeyId, nil
}

func (c *Client) version(ctx context.Context) error {
	var resp *kmsv1.VersionResponse
	err := c.call(ctx, "Version", func(ctx context.Context, cc *grpc.ClientConn) (err error) {
		resp, err = kmsv1.NewKeyManagementServiceClient(cc).Version(ctx, &kmsv1.VersionRequest{Version: v1Version})
		return err
	})
	if err == nil && resp.Version != v1Version {
		err = fmt.Errorf("the plugin reports API version %q, not %s", resp.Version, v1Version)
	}
	return err
}

// validate applies kube-apiserver's rules for an answer to Encrypt.
func validate(sealed Sealed, keyID string) error {
	if sealed.KeyID != keyID {
		return fmt.Errorf("the plugin reports key ID %q but encrypts with %q", keyID, sealed.KeyID)
	}
	err := envelopev2.ValidateEncryptedObject(&kmstypes.EncryptedObject{
		KeyID: sealed.KeyID, EncryptedDEKSource: sealed.Ciphertext, Annotations: sealed.Annotations,
		EncryptedData: []byte("unused"),
	})
	if err != nil {
		return fmt.Errorf("kube-apiserver would reject the plugin's answer to Encrypt: %w", err)
	}
	return nil
}
