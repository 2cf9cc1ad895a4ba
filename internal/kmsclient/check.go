package kmsclient

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	envelopev2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmstypes "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/keyturn-project/keyturn/internal/config"
)

// Check asks what kube-apiserver asks of a plugin, and also has it decrypt
// something new. The key ID is empty for a v1 plugin.
func (c *Client) Check(ctx context.Context) (keyID string, err error) {
	v2 := c.entry.Key.Provider == config.KMSv2
	if v2 {
		keyID, err = c.status(ctx)
	} else {
		err = c.version(ctx)
	}
	if err != nil {
		return "", err
	}

	seed := make([]byte, 32) // some plugins take no other size
	_, _ = rand.Read(seed)   // never fails
	sealed, err := c.Encrypt(ctx, seed)
	if err == nil && v2 {
		err = validate(sealed, keyID)
	}
	if err != nil {
		return keyID, err
	}
	plain, err := c.Decrypt(ctx, sealed)
	if err == nil && !bytes.Equal(plain, seed) {
		err = errors.New("the plugin decrypts to other bytes than it was given to encrypt")
	}
	return keyID, err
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
		return "", fmt.Errorf("the plugin reports its health as %q", resp.Healthz)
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
