package kmsclient_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func dial(t *testing.T, provider config.Provider, endpoint string, timeout time.Duration) *kmsclient.Client {
	t.Helper()
	c, err := kmsclient.Dial(config.Entry{Key: config.Key{Provider: provider, Name: "p"}, KMS: config.KMS{Endpoint: endpoint, Timeout: timeout}})
	fx.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestFaults(t *testing.T) {
	for _, provider := range []config.Provider{config.KMSv1, config.KMSv2} {
		t.Run(string(provider), func(t *testing.T) {
			p := fx.Plugin(t)
			c := dial(t, provider, p.Endpoint(), time.Hour)
			check := func() error { _, err := c.Check(t.Context()); return err }
			fx.Must(t, check())

			p.DenyDecrypt(true)
			if err := check(); status.Code(err) != codes.PermissionDenied {
				t.Errorf("with Decrypt denied: %v", err)
			}
			p.DenyDecrypt(false)

			// With an hour's timeout, this ends only because calls fail fast.
			p.Stop()
			testenv.Eventually(t, func() error {
				if err := check(); !errors.Is(err, kmsclient.ErrUnreachable) || !strings.Contains(err.Error(), p.Endpoint()) {
					return errors.Join(errors.New("not reported as unreachable"), err)
				}
				return nil
			})
			fx.Must(t, p.Restart())
			fx.Must(t, check()) // the first try: there is no back-off to wait out
			if n := c.Connections(); n != 2 {
				t.Errorf("%d connections, want 2", n)
			}

			p.SetHung(true)
			_, err := dial(t, provider, p.Endpoint(), 50*time.Millisecond).Check(t.Context())
			if err == nil || !strings.Contains(err.Error(), "did not answer within 50ms") {
				t.Errorf("hung: %v", err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(10*time.Millisecond, cancel)
			if _, err := c.Check(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("cancelled: %v", err)
			}
			p.SetHung(false)
			fx.Must(t, check())

			c.Close()
			if check() == nil {
				t.Error("a closed client passed its check")
			}
		})
	}
}

func TestOnlyEqualKeysDecrypt(t *testing.T) {
	start := func(key string) (*kmstest.Plugin, *kmsclient.Client) {
		p, err := kmstest.Start(kmstest.Config{Socket: "@keyturn-test-" + rand.Text(), Key: []byte(key)})
		fx.Must(t, err)
		t.Cleanup(p.Stop)
		return p, dial(t, config.KMSv2, p.Endpoint(), time.Minute)
	}
	p, c := start("a")
	_, twin := start("a")
	_, stranger := start("b")
	sealed, err := c.Encrypt(t.Context(), []byte("seed"))
	fx.Must(t, err)

	p.SetKeyID("key-2")
	if id, err := c.Check(t.Context()); id != "key-2" || err != nil {
		t.Errorf("Check = %q, %v", id, err)
	}
	for _, reader := range []*kmsclient.Client{c, twin} {
		if plain, err := reader.Decrypt(t.Context(), sealed); string(plain) != "seed" {
			t.Errorf("Decrypt = %q, %v", plain, err)
		}
	}
	if _, err := stranger.Decrypt(t.Context(), sealed); err == nil {
		t.Error("a plugin with another key decrypted")
	}
}

// scripted is a v2 plugin that breaks the protocol as it is told.
type scripted struct {
	kmsv2.UnimplementedKeyManagementServiceServer
	status *kmsv2.StatusResponse
	sealed *kmsv2.EncryptResponse
	err    error
}

func (s *scripted) Status(context.Context, *kmsv2.StatusRequest) (*kmsv2.StatusResponse, error) {
	return s.status, s.err
}

func (s *scripted) Encrypt(context.Context, *kmsv2.EncryptRequest) (*kmsv2.EncryptResponse, error) {
	return s.sealed, nil
}

func (*scripted) Decrypt(context.Context, *kmsv2.DecryptRequest) (*kmsv2.DecryptResponse, error) {
	return &kmsv2.DecryptResponse{Plaintext: []byte("something else")}, nil
}

func TestCheckFindsProtocolErrors(t *testing.T) {
	for want, breakIt := range map[string]func(*scripted){
		`health as "sealed"`:     func(s *scripted) { s.status.Healthz = "sealed" },
		`API version "v3"`:       func(s *scripted) { s.status.Version = "v3" },
		"unusable key ID":        func(s *scripted) { s.status.KeyId = "" },
		`encrypts with "other"`:  func(s *scripted) { s.sealed.KeyId = "other" },
		"would reject":           func(s *scripted) { s.sealed.Annotations = map[string][]byte{"no domain": nil} },
		"decrypts to other":      func(*scripted) {},
		`one \x1b[2Jtwo`:         func(s *scripted) { s.err = errors.New("one\n\x1b[2Jtwo") },
		"does not speak kms-v2;": func(s *scripted) { s.err = status.Error(codes.Unimplemented, "") },
	} {
		s := &scripted{
			status: &kmsv2.StatusResponse{Version: "v2", Healthz: "ok", KeyId: "id"},
			sealed: &kmsv2.EncryptResponse{Ciphertext: []byte("x"), KeyId: "id"},
		}
		breakIt(s)
		socket := filepath.Join(testenv.SocketDir(t), "s")
		listener, err := net.Listen("unix", socket)
		fx.Must(t, err)
		server := grpc.NewServer()
		kmsv2.RegisterKeyManagementServiceServer(server, s)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)

		if _, err := dial(t, config.KMSv2, "unix://"+socket, time.Minute).Check(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestProbeAnswersForEachEntry(t *testing.T) {
	healthy, away := fx.Plugin(t), fx.Plugin(t)
	away.Stop()
	file, err := config.Parse([]byte(fx.File(fx.KMS("v2", "away", away, time.Minute), fx.KMS("v2", "healthy", healthy, time.Minute))))
	fx.Must(t, err)
	entries := file.KMSEntries()

	results := kmsclient.Probe(t.Context(), entries...)
	fx.Equal(t, "the absent plugin is unreachable", errors.Is(results[0].Err, kmsclient.ErrUnreachable), true)
	fx.Equal(t, "the healthy plugin", results[1], kmsclient.Result{Key: entries[1].Key, KeyID: "key-1"})
}

func start(t *testing.T, cfg kmstest.Config) (*kmstest.Plugin, *kmsclient.Client) {
	t.Helper()
	cfg.Socket = filepath.Join(testenv.SocketDir(t), "kms.sock")
	p, err := kmstest.Start(cfg)
	fx.Must(t, err)
	t.Cleanup(p.Stop)
	return p, dial(t, config.KMSv2, p.Endpoint(), time.Minute)
}

func TestOpenTellsALostKeyFromAnOutage(t *testing.T) {
	raiseMinimum := func(p *kmstest.Plugin) { p.SetKeyID("key-2"); p.SetMinKeyID("key-2") }
	for name, c := range map[string]struct {
		config        kmstest.Config
		change        func(*kmstest.Plugin)
		opens, refuse bool
	}{
		"turned":            {change: func(p *kmstest.Plugin) { p.SetKeyID("key-2") }, opens: true},
		"turned unseen":     {config: kmstest.Config{FixedKeyID: true}, change: func(p *kmstest.Plugin) { p.SetKeyID("key-2") }, opens: true},
		"minimum version":   {change: raiseMinimum, refuse: true},
		"pinned":            {config: kmstest.Config{PinnedVersion: true}, change: func(p *kmstest.Plugin) { p.SetKeyID("key-2") }, refuse: true},
		"lost, as at AWS":   {config: kmstest.Config{FixedKeyID: true, UnhealthyAfterDenial: time.Hour}, change: raiseMinimum, refuse: true},
		"sealed":            {change: func(p *kmstest.Plugin) { p.SetError(errors.New("sealed")) }},
		"may never decrypt": {change: func(p *kmstest.Plugin) { p.DenyDecrypt(true) }},
		"stopped":           {change: (*kmstest.Plugin).Stop},
	} {
		p, client := start(t, c.config)
		sealed, err := client.Encrypt(t.Context(), []byte("seed"))
		fx.Must(t, err)
		c.change(p)
		plain, err := client.Open(t.Context(), sealed)
		if (string(plain) == "seed") != c.opens || (err == nil) != c.opens || kmsclient.IsRefused(err) != c.refuse {
			t.Errorf("%s: Open = %q, %v", name, plain, err)
		}
	}
}

func TestCheckNoticesThatADenialDoesHarm(t *testing.T) {
	for _, unhealthyFor := range []time.Duration{0, time.Hour} {
		p, client := start(t, kmstest.Config{UnhealthyAfterDenial: unhealthyFor})
		p.DenyDecrypt(true)
		_, err := client.Check(t.Context())
		fx.Equal(t, "code", status.Code(err), codes.PermissionDenied)
		fx.Equal(t, "fragile", kmsclient.IsFragile(err), unhealthyFor > 0)
	}
}

func TestSealedVaultIsOneLineEvenIfItComesLate(t *testing.T) {
	p := fx.Plugin(t)
	client := dial(t, config.KMSv2, p.Endpoint(), 2*time.Second)
	p.SetDelay(2*time.Second + time.Millisecond)
	p.SetError(errors.New("Error making API request.\n\nCode: 503. Errors:\n\n* Vault is sealed"))
	_, err := client.Check(t.Context())
	fx.Equal(t, "error", err.Error(), "Status: Unknown: Error making API request. Code: 503. Errors: * Vault is sealed")

	p.SetDelay(60 * time.Millisecond)
	p.SetError(nil)
	_, err = dial(t, config.KMSv2, p.Endpoint(), 50*time.Millisecond).Check(t.Context())
	fx.Contains(t, err.Error(), "Status: the plugin did not answer within 50ms")
}
