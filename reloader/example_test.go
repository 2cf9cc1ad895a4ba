package reloader_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/reloader"
)

func Example() {
	const (
		header = `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm:
      keys:
`
		key1 = "      - {name: key1, secret: YW4gZXhhbXBsZSBrZXksIG5vdCBhIHNlY3JldDogIzE=}\n"
		key2 = "      - {name: key2, secret: YW4gZXhhbXBsZSBrZXksIG5vdCBhIHNlY3JldDogIzI=}\n"
	)
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "encryption.yaml")

	swapped := make(chan struct{})
	r, err := reloader.New(reloader.Config{Path: path, OnPass: func(result reloader.Result) {
		if result.Swapped {
			swapped <- struct{}{}
		}
	}})
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	check(os.WriteFile(path, []byte(header+key1), 0o600))
	go func() { check(r.Run(ctx)) }()
	<-swapped

	// One transformer serves for the life of the process.
	secrets := r.TransformerForResource(schema.GroupResource{Resource: "secrets"})
	etcdKey := value.DefaultContext("/registry/secrets/default/token")
	before, err := secrets.TransformToStorage(ctx, []byte("hello"), etcdKey)
	check(err)

	check(os.WriteFile(path, []byte(header+key2+key1), 0o600))
	<-swapped

	after, err := secrets.TransformToStorage(ctx, []byte("hello"), etcdKey)
	check(err)
	plain, stale, err := secrets.TransformFromStorage(ctx, before, etcdKey)
	check(err)
	fmt.Printf("%.23s\n%.23s\n%s, stale: %v\n", before, after, plain, stale)
	// Output:
	// k8s:enc:aesgcm:v1:key1:
	// k8s:enc:aesgcm:v1:key2:
	// hello, stale: true
}
