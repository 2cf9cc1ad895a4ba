package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

func TestManualShowsOnlyCodeFromThisFile(t *testing.T) {
	unindented := func(path string) string {
		data, err := os.ReadFile(path)
		fx.Must(t, err)
		return strings.ReplaceAll(string(data), "\t", "")
	}
	samples := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(unindented("../../docs/embedding.md"), -1)
	fx.Equal(t, "the manual has samples", len(samples) > 0, true)
	for _, sample := range samples {
		if !strings.Contains(unindented("manual_test.go"), sample[1]) {
			t.Errorf("no test runs this sample:\n%s", sample[1])
		}
	}
}

func wire(ctx context.Context, path string, serverConfig *server.Config, etcdOptions *options.EtcdOptions) error {
	r, err := reloader.New(reloader.Config{Path: path})
	if err != nil {
		return err
	}
	go func() { _ = r.Run(ctx) }() // end ctx only after the server has drained

	serverConfig.ResourceTransformers = r
	serverConfig.HealthzChecks = append(serverConfig.HealthzChecks, r)
	serverConfig.ReadyzChecks = append(serverConfig.ReadyzChecks, r)
	return etcdOptions.ApplyTo(serverConfig) // last, because it reads ResourceTransformers
}

func TestWiring(t *testing.T) {
	etcd := testenv.StartEtcd(t, testenv.EtcdOptions{})
	scheme := runtime.NewScheme()
	fx.Must(t, corev1.AddToScheme(scheme))
	codecs := serializer.NewCodecFactory(scheme)
	serverConfig := server.NewConfig(codecs)
	etcdOptions := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/manual", codecs.LegacyCodec(corev1.SchemeGroupVersion)))
	etcdOptions.StorageConfig.Transport.ServerList = etcd.Endpoints
	path := t.TempDir() + "/encryption.yaml"
	fx.Must(t, wire(t.Context(), path, serverConfig, etcdOptions))

	checks := slices.DeleteFunc(slices.Concat(serverConfig.HealthzChecks, serverConfig.ReadyzChecks), func(c healthz.HealthChecker) bool {
		return c.Name() != "kms-providers"
	})
	fx.Equal(t, "checks on /healthz and /readyz", len(checks), 2)
	fx.Equal(t, "unready with no config", checks[1].Check(nil) != nil, true)

	// This is how the generic registry comes by its storage.
	rest, err := serverConfig.RESTOptionsGetter.GetRESTOptions(fx.Secrets, nil)
	fx.Must(t, err)
	store, destroy, err := factory.Create(*rest.StorageConfig,
		func() runtime.Object { return &corev1.Secret{} }, func() runtime.Object { return &corev1.SecretList{} }, "/secrets")
	fx.Must(t, err)
	defer destroy()
	for _, keys := range [][]string{{"key1"}, {"key2", "key1"}} {
		key := keys[0]
		fx.Must(t, os.WriteFile(path, []byte(fx.File(fx.Static("aesgcm", keys...))), 0o600))
		testenv.Eventually(t, func() error {
			etcd.DeletePrefix("/manual/")
			if err := store.Create(t.Context(), "/secrets/a", &corev1.Secret{}, nil, 0); err != nil {
				return err
			}
			if !strings.HasPrefix(string(etcd.Get("/manual/secrets/a")), "k8s:enc:aesgcm:v1:"+key+":") {
				return errors.New("not stored under " + key)
			}
			return nil
		})
	}
	fx.Must(t, checks[1].Check(nil))
}

type approvals struct{ approved func(hash string) bool }

func (g *approvals) Next(_ context.Context, pass reloader.Pass) (reloader.Step, error) {
	if pass.Source == nil || !g.approved(pass.SourceHash) {
		return reloader.Step{RequeueAfter: time.Minute}, nil
	}
	return reloader.Step{Config: pass.Source}, nil
}

func TestGate(t *testing.T) {
	hash := func(content string) string {
		cfg, err := kms.Parse([]byte(content))
		fx.Must(t, err)
		return cfg.Hash()
	}
	first, unapproved := fx.File(fx.Static("aesgcm", "key1")), fx.File(fx.Static("aesgcm", "key2", "key1"))
	reused := strings.Replace(first, fx.Secret("key1"), fx.Secret("another"), 1)
	path, forbidden := testenv.WriteFile(t, "encryption.yaml", first), hash(unapproved)
	gate := &approvals{approved: func(hash string) bool { return hash != forbidden }}

	config := reloader.Config{Path: path, Gate: gate}
	results := make(chan reloader.Result)
	config.OnPass = func(result reloader.Result) {
		select {
		case results <- result:
		case <-t.Context().Done():
		}
	}
	r, err := reloader.New(config)
	fx.Must(t, err)
	go func() { _ = r.Run(t.Context()) }()
	deliver := func(content string) error {
		fx.Must(t, os.WriteFile(path, []byte(content), 0o600))
		for {
			if result := <-results; result.SourceHash == hash(content) {
				fx.Equal(t, "live config", r.Current().Hash(), hash(first))
				return result.Err
			}
		}
	}

	fx.Must(t, deliver(first))
	fx.Must(t, deliver(unapproved))
	_, refused := errors.AsType[*kms.ConfigError](deliver(reused))
	fx.Equal(t, "an approved source with a reused key name is refused", refused, true)
}
