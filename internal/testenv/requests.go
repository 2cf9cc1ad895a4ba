package testenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// StatusError is an API server's answer outside 2xx.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

// Do sends a request as the admin and returns the response's body. The
// request's body is JSON or YAML, and for PATCH a JSON merge patch.
func (s *APIServer) Do(method, path, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	switch {
	case method == http.MethodPatch:
		req.Header.Set("Content-Type", "application/merge-patch+json")
	case json.Valid([]byte(body)):
		req.Header.Set("Content-Type", "application/json")
	case body != "":
		req.Header.Set("Content-Type", "application/yaml")
	}
	resp, err := s.HTTPClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %w", method, path, &StatusError{resp.StatusCode, string(data)})
	}
	return data, err
}

// MustDo is Do for a request that has to succeed.
func (s *APIServer) MustDo(method, path, body string) []byte {
	s.t.Helper()
	data, err := s.Do(method, path, body)
	must(s.t, err)
	return data
}

type secretJSON struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Data struct {
		Value []byte `json:"value"`
	} `json:"data"`
}

// PutSecret creates or replaces a Secret whose one field is "value".
func (s *APIServer) PutSecret(namespace, name, value string) error {
	var secret secretJSON
	secret.Metadata.Name, secret.Data.Value = name, []byte(value)
	body, err := json.Marshal(secret)
	if err != nil {
		return err
	}
	secrets := "/api/v1/namespaces/" + namespace + "/secrets"
	_, err = s.Do(http.MethodPost, secrets, string(body))
	if status, ok := errors.AsType[*StatusError](err); ok && status.Code == http.StatusConflict {
		_, err = s.Do(http.MethodPut, secrets+"/"+name, string(body))
	}
	return err
}

// GetSecret returns a Secret's "value" field. The read goes past the server's
// cache to etcd, so it shows whether the server can decrypt the Secret.
func (s *APIServer) GetSecret(namespace, name string) (string, error) {
	body, err := s.Do(http.MethodGet, "/api/v1/namespaces/"+namespace+"/secrets/"+name, "")
	if err != nil {
		return "", err
	}
	var secret secretJSON
	err = json.Unmarshal(body, &secret)
	return string(secret.Data.Value), err
}
