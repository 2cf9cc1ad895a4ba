package config

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The throwaway keys of the files in testdata.
const (
	keyA = "9+H6mG0Q5OpaVHoNdWimPyDrI4dWXwoJwr53S3H2YX4="
	keyB = "ZRrHu3OHB0cMVb1Yq4UwfbfbMaeQ8LLplTPXUNbfA/g="
	keyC = "wOA/qYaicjwhoQLzQjjZWbiOVnckZuHqyHZjF7Y7hsQ="
	// hexKey is what "openssl rand -hex 16" gives. It is valid base64 too.
	hexKey = "3f9a61c07be24d58a1c6e0f4937bd25e"
)

const header = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"

var keyPlaceholders = strings.NewReplacer("KEY_A", keyA, "KEY_B", keyB, "KEY_C", keyC, "KEY_HEX", hexKey)

// TestMain seeds the property tests. Pass -rapid.seed=0 for a random seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
}

// failer is what testing.T, testing.B and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func mustParse(t failer, s string) *File {
	t.Helper()
	f, err := Parse([]byte(keyPlaceholders.Replace(s)))
	if err != nil {
		t.Fatalf("%v\n%s", err, s)
	}
	return f
}

// samples returns the files in testdata that match a pattern, by name.
func samples(t failer, pattern string) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("testdata", pattern))
	files := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatalf("%v", err)
		}
		files[filepath.Base(path)] = string(data)
	}
	if len(files) == 0 {
		t.Fatalf("no file matches %s", pattern)
	}
	return files
}

// parseStrictly gives the verdict of a current kube-apiserver.
func parseStrictly(data []byte) (*File, error) {
	f, err := Parse(data)
	if err != nil {
		return nil, err
	}
	return f, f.Strict()
}

// refusal returns why keyturn would not take data as a source, or nil.
func refusal(data []byte) error {
	f, err := Parse(data)
	if err != nil {
		return err
	}
	return f.Hazards()
}

// checkMessage checks what every refusal promises.
func checkMessage(t failer, err error) *Error {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Cause == "" || e.Hint == "" {
		t.Fatalf("want an *Error with a cause and a hint, got %#v", err)
	}
	message := strings.ToLower(err.Error())
	for _, key := range []string{keyA, keyB, keyC, hexKey} {
		for i := range len(key) - 7 {
			if strings.Contains(message, strings.ToLower(key[i:i+8])) {
				t.Fatalf("the message holds part of a key: %v", err)
			}
		}
	}
	if strings.Count(message, "\n") != 1 || strings.ContainsAny(message, "\r\x1b\x00") {
		t.Fatalf("the file's text has shaped the message: %q", err)
	}
	return e
}

// savedForms returns the forms in which editors save s.
func savedForms(s string) map[string][]byte {
	s, _ = decode([]byte(s))
	s = strings.ReplaceAll(s, "\r\n", "\n")
	crlf := strings.ReplaceAll(s, "\n", "\r\n")
	return map[string][]byte{
		"LF": []byte(s), "CRLF": []byte(crlf), "CR": []byte(strings.ReplaceAll(s, "\n", "\r")),
		"BOM": encodings[0].encode(s), "UTF-16LE": encodings[1].encode(crlf), "UTF-16BE": encodings[2].encode(s),
	}
}
