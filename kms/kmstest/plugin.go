// Package kmstest runs a real KMS plugin, with faults that a test can switch
// on and off. It speaks KMS v1 and v2 over gRPC on one unix socket.
//
// Its key is held in memory and guarded by nothing: it is not for production.
package kmstest

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"
	kmsv1 "k8s.io/kms/apis/v1beta1"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Config describes a plugin.
type Config struct {
	// Socket is the path to listen on, or "@name" for an abstract socket. It
	// is required. Linux allows a path of 107 bytes.
	Socket string
	// Key is the plugin's secret, of any length. Plugins read each other's
	// data only if their keys are equal. If empty, it is random.
	Key []byte
	// KeyID is the v2 key ID. If empty, it is "key-1".
	KeyID string

	// FixedKeyID makes it report KeyID for ever, as AWS's plugin does. SetKeyID
	// still turns the key, where no caller can see it.
	FixedKeyID bool
	// UnhealthyAfterDenial is how long Status reports ill health after a Decrypt
	// has been refused. AWS's plugin does so for 30 seconds.
	UnhealthyAfterDenial time.Duration
	// PinnedVersion makes it refuse the data of every key ID but the current
	// one, as Azure's plugin does.
	PinnedVersion bool
}

// Plugin is a running plugin. Its methods are safe for concurrent use.
type Plugin struct {
	config Config
	aead   cipher.AEAD

	lifecycle sync.Mutex
	stop      func() // nil while stopped

	mu      sync.Mutex
	state   state
	changed chan struct{} // closed and replaced when state changes
	calls   Calls
}

// Start returns once the plugin is listening. The caller must Stop it.
func Start(cfg Config) (*Plugin, error) {
	if cfg.Socket == "" {
		return nil, errors.New("kmstest: Config.Socket is empty")
	}
	if !strings.HasPrefix(cfg.Socket, "@") {
		var err error
		if cfg.Socket, err = filepath.Abs(cfg.Socket); err != nil {
			return nil, err
		}
	}
	if len(cfg.Key) == 0 {
		cfg.Key = []byte(rand.Text())
	}
	key := sha256.Sum256(cfg.Key)
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	cfg.KeyID = cmp.Or(cfg.KeyID, "key-1")
	p := &Plugin{config: cfg, aead: aead, state: state{versions: []string{cfg.KeyID}}, changed: make(chan struct{})}
	if err := p.Restart(); err != nil {
		return nil, err
	}
	return p, nil
}

// Endpoint returns the value for a provider's "endpoint" field.
func (p *Plugin) Endpoint() string {
	return (&url.URL{Scheme: "unix", Path: "/" + strings.TrimPrefix(p.config.Socket, "/")}).String()
}

// Stop drops every connection and removes the socket. It may be called twice.
func (p *Plugin) Stop() {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	p.stopLocked()
}

func (p *Plugin) stopLocked() {
	if p.stop != nil {
		p.stop()
		p.stop = nil
	}
}

// Restart stops the plugin if it is running, and listens again with the same
// key, faults and call counts.
func (p *Plugin) Restart() error {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	p.stopLocked()

	listener, err := listen(p.config.Socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	kmsv1.RegisterKeyManagementServiceServer(server, v1Service{plugin: p})
	kmsv2.RegisterKeyManagementServiceServer(server, v2Service{plugin: p})
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // closes the listener on its way out
	p.stop = func() {
		server.Stop()
		serving.Wait()
	}
	return nil
}

// listen takes over a socket that a killed plugin left behind, but not one
// that is in use, nor any other kind of file.
func listen(socket string) (net.Listener, error) {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(socket) > limit {
		return nil, fault.Errorf("the socket path %q is longer than %d bytes", socket, limit).WithHint("use a shorter directory")
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", socket); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket) // if this fails, so does Listen
		}
	}
	return net.Listen("unix", socket)
}
