// Package kmsclient calls a KMS plugin directly. The transformers in
// k8s.io/apiserver answer from caches and wait out gRPC's back-off, so they
// cannot say what a plugin does right now.
package kmsclient

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/uuid"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"
	"k8s.io/kms/pkg/util"

	"github.com/keyturn-project/keyturn/internal/config"
)

const v1Version = "v1beta1"

// Sealed is what a plugin made of a plaintext. A v1 plugin sets only Ciphertext.
type Sealed struct {
	Ciphertext  []byte            `json:"ciphertext"`
	KeyID       string            `json:"keyID,omitempty"`
	Annotations map[string][]byte `json:"annotations,omitempty"`
}

// Client talks to one v1 or v2 plugin, and is safe for concurrent use. A call
// fails at once if the plugin is away, and otherwise within the entry's timeout.
type Client struct {
	entry       config.Entry
	address     string
	connections atomic.Int64

	mu     sync.Mutex
	conn   *conn
	closed bool
}

// Dial returns a client for a KMS entry. It connects on first use.
func Dial(entry config.Entry) (*Client, error) {
	if !entry.Key.Provider.IsKMS() {
		return nil, fmt.Errorf("%q is not a KMS provider", entry.Key)
	}
	address, err := util.ParseEndpoint(entry.KMS.Endpoint)
	if err != nil {
		return nil, &config.Error{
			Cause: fmt.Sprintf("the endpoint of %q is not a unix socket", entry.Key),
			Hint:  "write it as unix:///path/to/socket",
		}
	}
	return &Client{entry: entry, address: address}, nil
}

// Encrypt has the plugin seal plain.
func (c *Client) Encrypt(ctx context.Context, plain []byte) (Sealed, error) {
	var sealed Sealed
	err := c.call(ctx, "Encrypt", func(ctx context.Context, cc *grpc.ClientConn) error {
		if c.entry.Key.Provider == config.KMSv1 {
			resp, err := kmsv1.NewKeyManagementServiceClient(cc).Encrypt(ctx, &kmsv1.EncryptRequest{Version: v1Version, Plain: plain})
			sealed = Sealed{Ciphertext: resp.GetCipher()}
			return err
		}
		resp, err := kmsv2.NewKeyManagementServiceClient(cc).Encrypt(ctx, &kmsv2.EncryptRequest{Uid: string(uuid.NewUUID()), Plaintext: plain})
		sealed = Sealed{Ciphertext: resp.GetCiphertext(), KeyID: resp.GetKeyId(), Annotations: resp.GetAnnotations()}
		return err
	})
	return sealed, err
}

// Decrypt has the plugin open sealed.
func (c *Client) Decrypt(ctx context.Context, sealed Sealed) ([]byte, error) {
	var plain []byte
	err := c.call(ctx, "Decrypt", func(ctx context.Context, cc *grpc.ClientConn) error {
		if c.entry.Key.Provider == config.KMSv1 {
			resp, err := kmsv1.NewKeyManagementServiceClient(cc).Decrypt(ctx, &kmsv1.DecryptRequest{Version: v1Version, Cipher: sealed.Ciphertext})
			plain = resp.GetPlain()
			return err
		}
		resp, err := kmsv2.NewKeyManagementServiceClient(cc).Decrypt(ctx, &kmsv2.DecryptRequest{
			Uid: string(uuid.NewUUID()), Ciphertext: sealed.Ciphertext, KeyId: sealed.KeyID, Annotations: sealed.Annotations,
		})
		plain = resp.GetPlaintext()
		return err
	})
	return plain, err
}

// Connections counts the times that the client has connected. If it has gone
// up, the plugin may have been away in between.
func (c *Client) Connections() int64 { return c.connections.Load() }

// Close ends the calls in flight and fails all later ones.
func (c *Client) Close() {
	c.mu.Lock()
	cc := c.conn
	c.closed = true
	c.mu.Unlock()
	if cc != nil {
		c.discard(cc)
	}
}
