// Command kms-plugin is a KMS v2 plugin for development.
//
// NOT FOR PRODUCTION: its key lies in a plain file beside the data it guards.
package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func main() {
	socket := flag.String("socket", "", "unix socket to listen on (required)")
	keyFile := flag.String("key-file", "", "file that holds the key, created if absent; without one, data does not survive a restart")
	flag.Parse()
	if *socket == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*socket, *keyFile); err != nil {
		log.Fatal(err)
	}
}

func run(socket, keyFile string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	key := []byte(rand.Text() + rand.Text())
	if keyFile != "" {
		var err error
		if key, err = loadOrStore(keyFile, key); err != nil {
			return err
		}
	}
	// A key ID has to change when the key does.
	id := sha256.Sum256(append([]byte("key ID:"), key...))
	plugin, err := kmstest.Start(kmstest.Config{Socket: socket, Key: key, KeyID: fmt.Sprintf("dev-%x", id[:6])})
	if err != nil {
		return err
	}
	defer plugin.Stop()
	log.Printf("development KMS plugin, NOT FOR PRODUCTION, listening on %s", plugin.Endpoint())
	<-ctx.Done()
	return nil
}

// loadOrStore returns the key in path, which is fresh if there was none.
func loadOrStore(path string, fresh []byte) ([]byte, error) {
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, create(path, fresh)
	}
	if err == nil && len(key) == 0 {
		err = fmt.Errorf("the key file %q is empty\n  hint: restore it, or delete it to get a new key", path)
	}
	return key, err
}

// create makes the file appear whole or not at all, and never replaces one.
func create(path string, content []byte) error {
	tmp, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(tmp.Name()) }()
	_, err = tmp.Write(content)
	if err := errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	return os.Link(tmp.Name(), path)
}
