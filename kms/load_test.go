package kms_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuretesting "k8s.io/component-base/featuregate/testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
)

// Every test closes its sets, so nothing may be left running.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func parse(t *testing.T, content string) *kms.Config {
	t.Helper()
	cfg, err := kms.Parse([]byte(content))
	fx.Must(t, err)
	return cfg
}

func load(t *testing.T, content string) *kms.Set {
	t.Helper()
	set, err := kms.Load(t.Context(), parse(t, content))
	fx.Must(t, err)
	t.Cleanup(set.Close)
	return set
}

func enableV1(t *testing.T) {
	featuretesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.KMSv1, true)
}

func TestUpstreamReadsWhatEachProviderWrites(t *testing.T) {
	enableV1(t)
	p := fx.Plugin(t)
	for prefix, provider := range map[string]string{
		"k8s:enc:aescbc:v1:a:b:":  fx.Static("aescbc", "a:b"),
		"k8s:enc:aesgcm:v1:k:":    fx.Static("aesgcm", "k"),
		"k8s:enc:secretbox:v1:k:": fx.Static("secretbox", "k"),
		"k8s:enc:kms:v1:p:":       fx.KMS("v1", "p", p, time.Minute),
		"k8s:enc:kms:v2:p:":       fx.KMS("v2", "p", p, time.Minute),
		"hello":                   fx.Identity,
	} {
		set := load(t, fx.File(provider))
		stored := fx.Write(t, set)
		if !bytes.HasPrefix(stored, []byte(prefix)) {
			t.Errorf("stored %q, want prefix %q", stored, prefix)
		}
		upstream, err := encryptionconfig.LoadEncryptionConfig(t.Context(), testenv.WriteFile(t, "c.yaml", fx.File(provider)), true, "")
		fx.Must(t, err)
		plain, stale, err := upstream.Transformers[fx.Secrets].TransformFromStorage(t.Context(), stored, fx.Path)
		if string(plain) != "hello" || stale || upstream.EncryptionFileContentHash != set.Config().Hash() {
			t.Errorf("%s: upstream read %q, stale %v, %v; its hash is %s", prefix, plain, stale, err, upstream.EncryptionFileContentHash)
		}
	}
}

func TestResolution(t *testing.T) {
	narrow := fx.Header + fx.Block("deployments.apps", fx.Static("aesgcm", "exact")) +
		fx.Block("deployments.apps", fx.Static("aesgcm", "second")) + fx.Block("*.apps", fx.Static("aesgcm", "group"))
	wide := narrow + fx.Block("*.*", fx.Static("aesgcm", "all"))
	for _, tc := range []struct{ config, resource, want string }{
		{wide, "deployments.apps", "k8s:enc:aesgcm:v1:exact:"},
		{wide, "daemonsets.apps", "k8s:enc:aesgcm:v1:group:"},
		{wide, "pods", "k8s:enc:aesgcm:v1:all:"},
		{narrow, "pods", "hello"},
	} {
		transformer := load(t, tc.config).TransformerForResource(schema.ParseGroupResource(tc.resource))
		if stored, err := transformer.TransformToStorage(t.Context(), []byte("hello"), fx.Path); !bytes.HasPrefix(stored, []byte(tc.want)) {
			t.Errorf("%s: stored %q, %v; want prefix %q", tc.resource, stored, err, tc.want)
		}
	}
}

func TestContextBoundsTheLoadOnly(t *testing.T) {
	p := fx.Plugin(t)
	cfg := parse(t, fx.File(fx.KMS("v2", "p", p, time.Hour)))
	ctx, cancel := context.WithCancel(t.Context())
	set, err := kms.Load(ctx, cfg)
	cancel()
	fx.Must(t, err)
	defer set.Close()
	fx.Must(t, set.Check(t.Context())[0].Err) // reads through the set's own connection

	p.SetHung(true)
	ctx, cancel = context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := kms.Load(ctx, cfg); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Load with a hung plugin: %v", err)
	}
}

func TestV1NeedsItsFeatureGate(t *testing.T) {
	_, err := kms.Load(t.Context(), parse(t, fx.File("  - kms: {name: old, endpoint: \"unix:///none/kms.sock\"}\n")))
	if _, ok := errors.AsType[*kms.ConfigError](err); !ok || !strings.Contains(err.Error(), "--feature-gates=KMSv1=true") {
		t.Errorf("got %v", err)
	}
}

func TestLoadNeedsAParsedConfig(t *testing.T) {
	for _, cfg := range []*kms.Config{nil, {}} {
		if _, err := kms.Load(t.Context(), cfg); err == nil {
			t.Errorf("loaded %#v", cfg)
		}
	}
}

func TestValuesCutShortAreErrors(t *testing.T) {
	enableV1(t)
	p := fx.Plugin(t)
	for _, provider := range []string{fx.Static("aescbc", "k"), fx.KMS("v1", "p", p, time.Minute), fx.KMS("v2", "p", p, time.Minute)} {
		set := load(t, fx.File(provider))
		stored := fx.Write(t, set)
		for n := range len(stored) - 2 { // v2 ends in a two-byte field that has a default
			if plain, _, err := set.TransformerForResource(fx.Secrets).TransformFromStorage(t.Context(), stored[:n:n], fx.Path); err == nil && string(plain) == "hello" {
				t.Errorf("%q decrypted", stored[:n])
			}
		}
	}
}

func TestNoKeyInErrorsOrValues(t *testing.T) {
	good := fx.File(fx.Static("aescbc", "new"), fx.Static("secretbox", "old"), fx.Identity)
	set := load(t, good)
	outputs := []string{fmt.Sprintf("%v %+v %#v %+v", set, set.Config(), set.Config(), *set.Config())}
	for i := range len(good) {
		for _, damaged := range []string{good[:i] + good[i+1:], good[:i]} {
			cfg, err := kms.Parse([]byte(damaged))
			if err == nil {
				var s *kms.Set
				if s, err = kms.Load(t.Context(), cfg); err == nil {
					s.Close()
					continue
				}
			}
			if _, ok := errors.AsType[*kms.ConfigError](err); !ok {
				t.Errorf("byte %d: the error is a %T", i, err)
			}
			outputs = append(outputs, err.Error())
		}
	}
	for _, output := range outputs {
		for _, secret := range []string{fx.Secret("new"), fx.Secret("old")} {
			if strings.Contains(output, secret[:12]) || strings.Contains(output, secret[28:40]) {
				t.Errorf("a key is in: %s", output)
			}
		}
	}
}

func TestParseRefusesHazards(t *testing.T) {
	twice := fx.File(fx.Static("aesgcm", "k"), fx.Static("aesgcm", "k"))
	if _, err := kms.Parse([]byte(twice)); err == nil {
		t.Error("accepted a key name used twice")
	}
}
