package hooks

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestDocumentedFilesLoad(t *testing.T) {
	h, err := Load("../../../examples/hooks.yaml", nil)
	if err != nil || !h.Has(PreRetire) || !h.Has(PreSwap) || len(h.at[PostSwap]) != 3 {
		t.Errorf("the example: %v", err)
	}
	manual, err := os.ReadFile("../../../docs/hooks.md")
	if err != nil {
		t.Fatal(err)
	}
	_, sample, _ := strings.Cut(string(manual), "```yaml\n")
	sample, _, _ = strings.Cut(sample, "```")
	if h, err := Load(writeFile(t, "\ufeff---\r\n"+strings.ReplaceAll(sample, "\n", "\r\n")+"---\r\n"), nil); err != nil || !h.Has(PreRetire) {
		t.Errorf("the manual's sample, as Windows saves it: %v", err)
	}
	for _, fact := range event.facts(PreSwap) {
		if name, _, _ := strings.Cut(fact.variable(), "="); !strings.Contains(string(manual), "| `"+name+"` |") {
			t.Errorf("the manual lacks %s", name)
		}
	}
}

const v1 = "version: 1\npreSwap:\n- "

var refusedFiles = map[string]string{
	"":                                "version: the field is missing",
	"version: 2\nlater: []":           "upgrade keyturn",
	"version: 1\npreswap: []":         `line 2: unknown field "preswap"`,
	"version: 1\n---\npreSwap: []":    "second YAML document",
	"version: 1\npreSwap: {exce: {}}": `line 2: unknown field "exce"`,
	"kind: EncryptionConfiguration\nsecret: " + key: `line 1: unknown field "kind"`,
	key:                         "line 1: the value is of the wrong type",
	v1 + key + ": a":            "line 3: unknown field\n",
	v1 + "*" + key[2:]:          `line 3: a value starts with "*"`,
	v1 + "sleep:\n\tseconds: 1": "line 4: a tab is used",
	"```yaml\nversion: 1\n```":  "line 1: the line is a Markdown code fence",
	"version: 1\npreSwap:\u00a0[]\npostSwap: []": "line 2: the line has a no-break",
	`version: "1"`: "line 1: the value is not a number",
	v1:             "preSwap[0]: a hook needs exactly one",
	v1 + "{exec: {command: [a]}, sleep: {seconds: 1}}": "exactly one",
	v1 + "sleep: {}\n  sleep: {}":                      "line 4: a field is set twice",
	v1 + "tcpSocket: {port: 1}":                        "the fields here are: name, timeout, exec, httpGet, httpPost, sleep",
	v1 + "{name: \"a\\nb\", sleep: {}}":                "name: the name is not valid",
	v1 + "{timeout: 5, sleep: {}}":                     "give it a unit",
	v1 + "{timeout: 0s, exec: {command: [a]}}":         "above zero",
	v1 + "{timeout: 1s, sleep: {seconds: 2}}":          "always time out",
	v1 + "sleep: {seconds: -1}":                        "out of range",
	v1 + "sleep: {seconds: .nan}":                      "out of range",
	v1 + "exec: {command: echo hello}":                 "there is no shell",
	v1 + "exec: {command: []}":                         "the command is missing",
	v1 + "exec: {command: [a, null, b]}":               "an item is empty",
	v1 + "httpGet: {path: /}":                          "port is missing",
	v1 + "httpGet: {port: 65536}":                      "port is missing or not valid",
	v1 + "httpGet: {port: https}":                      `no port is named "https"`,
	v1 + "httpGet: {port: 1, scheme: ftp}":             "HTTP or HTTPS",
	v1 + "httpGet: {port: 1, host: 'http://a'}":        "fields of their own",
	v1 + "httpGet: {port: 1, path: '//a/b'}":           "not a path",
	v1 + "httpGet: {port: 1, allowHTTPFallback: true}": "only to HTTPS",

	v1 + "httpGet: {port: 1, scheme: HTTPS, caFile: load_test.go}":                   "holds no certificate",
	v1 + "httpGet: {port: 1, scheme: HTTPS, caFile: gone.pem}":                       "no such file",
	v1 + "httpGet: {port: 1, scheme: HTTPS, caFile: a, insecureSkipTLSVerify: true}": "remove one",
	v1 + "httpGet: {port: 1, httpHeaders: [{name: a, value: \"" + key + "\\n\"}]}":   "header is not valid",
	v1 + "httpGet: {port: 1, httpHeaders: [{name: keyturn-hook-step}]}":              "keyturn sets",
}

func TestLoadRefusals(t *testing.T) {
	for content, want := range refusedFiles {
		path := writeFile(t, content)
		_, err := Load(path, nil)
		wantError(t, err, path+": ", want, "\n  hint: ")
		if strings.Contains(err.Error(), key[2:7]) {
			t.Errorf("the message holds a key: %v", err)
		}
	}
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, filepath.Join(dir, "fifo"), filepath.Join(dir, "gone"), writeFile(t, "version: 1"+strings.Repeat("\n", 1<<20))} {
		_, err := Load(path, nil)
		wantError(t, err, path, "\n  hint: ")
	}
}

// FuzzParse only loads: it runs no hook, and opens no file that the input names.
func FuzzParse(f *testing.F) {
	example, err := os.ReadFile("../../../examples/hooks.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(example)
	for content := range refusedFiles {
		f.Add([]byte(content))
	}
	env := environment{readFile: func(string) ([]byte, error) { return nil, fs.ErrNotExist }}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := parse(data, env)
		if err != nil {
			if s := err.Error(); strings.Count(s, "\n") != 1 || !strings.Contains(s, "\n  hint: ") || strings.Contains(s, key[2:10]) {
				t.Fatalf("got %q", s)
			}
			return
		}
		for _, hooks := range h.at {
			for _, hook := range hooks {
				if hook.timeout <= 0 || hook.action == nil {
					t.Fatalf("loaded %+v", hook)
				}
			}
		}
	})
}
