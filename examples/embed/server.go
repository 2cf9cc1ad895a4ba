package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"github.com/keyturn-project/keyturn/healthz"
	"github.com/keyturn-project/keyturn/reloader"
)

// serve runs the server until ctx ends.
func serve(ctx context.Context, listener net.Listener, etcdServers []string, prefix, configPath string, onPass func(reloader.Result)) error {
	r, err := reloader.New(reloader.Config{Path: configPath, OnPass: onPass})
	if err != nil {
		return err
	}

	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	codecs := serializer.NewCodecFactory(scheme)
	backend := storagebackend.NewDefaultConfig(prefix, runtime.NewCodec(codecs.LegacyCodec(corev1.SchemeGroupVersion), codecs.UniversalDeserializer()))
	backend.Transport.ServerList = etcdServers
	backend.CompactionInterval = 0 // compaction would affect all of etcd, which may be shared

	// This line is the whole integration.
	backend.Transformer = r.TransformerForResource(corev1.Resource("secrets"))

	store, destroy, err := factory.Create(*backend.ForResource(corev1.Resource("secrets")),
		func() runtime.Object { return &corev1.Secret{} }, func() runtime.Object { return &corev1.SecretList{} }, "/secrets")
	if err != nil {
		return err
	}
	defer destroy()

	mux := http.NewServeMux()
	healthz.Install(mux, r)
	mux.HandleFunc("GET /secrets/{name}", secrets{store}.get)
	mux.HandleFunc("PUT /secrets/{name}", secrets{store}.put)
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute}

	// The reloader outlives the requests that need it.
	reloaderCtx, stopReloader := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.Run(reloaderCtx) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	<-ctx.Done()
	drainCtx, cancel := context.WithTimeout(reloaderCtx, 30*time.Second)
	defer cancel()
	err = server.Shutdown(drainCtx)
	stopReloader()
	return errors.Join(err, group.Wait())
}

type secrets struct{ store storage.Interface }

func (s secrets) get(w http.ResponseWriter, req *http.Request) {
	var secret corev1.Secret
	if err := s.store.Get(req.Context(), "/secrets/"+req.PathValue("name"), storage.GetOptions{}, &secret); err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(secret.Data["value"])
}

// put stores the body. An unchanged value is written again only if it is under
// a key that is no longer the first.
func (s secrets) put(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, corev1.MaxSecretSize))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	update := func(stored runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
		secret := stored.(*corev1.Secret)
		secret.Name, secret.Data = req.PathValue("name"), map[string][]byte{"value": body}
		return secret, nil, nil
	}
	if err := s.store.GuaranteedUpdate(req.Context(), "/secrets/"+req.PathValue("name"), &corev1.Secret{}, true, nil, update, nil); err != nil {
		fail(w, err)
	}
}

func fail(w http.ResponseWriter, err error) {
	code := http.StatusInternalServerError
	switch {
	case storage.IsNotFound(err):
		code = http.StatusNotFound
	case apierrors.IsServiceUnavailable(err): // no config has loaded yet
		code = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, err.Error(), code)
}
