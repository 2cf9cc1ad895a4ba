package hooks

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	formatVersion  = 1
	defaultTimeout = 30 * time.Second
)

type file struct {
	Version   int      `yaml:"version"`
	PreRetire handlers `yaml:"preRetire"`
	PreSwap   handlers `yaml:"preSwap"`
	PostSwap  handlers `yaml:"postSwap"`
	TurnKey   handlers `yaml:"turnKey"`
}

// handler is a Pod's lifecycle handler, with a name and a timeout.
type handler struct {
	Name     string         `yaml:"name"`
	Timeout  *time.Duration `yaml:"timeout"`
	Exec     *execSpec      `yaml:"exec"`
	HTTPGet  *httpSpec      `yaml:"httpGet"`
	HTTPPost *httpSpec      `yaml:"httpPost"`
	Sleep    *sleepAction   `yaml:"sleep"`
}

// handlers is a list, or as in a Pod just one. Its items are pointers because
// the decoder would otherwise drop an empty one in silence.
type handlers []*handler

func (h *handlers) UnmarshalYAML(decode func(any) error) error {
	if decode(new([]yaml.Node)) == nil {
		return decode((*[]*handler)(h))
	}
	*h = handlers{{}}
	return decode((*h)[0])
}

// Load reads a hooks file. For an empty path it returns nil, which has no hooks.
// ports looks up a named port of the API server, and may be nil.
func Load(path string, ports func(name string) (int, bool)) (*Hooks, error) {
	if path == "" {
		return nil, nil
	}
	data, err := config.ReadSmall(path)
	if err != nil {
		return nil, hinted(err.Error(), "check the path of the hooks file")
	}
	h, err := parse(data, environment{ports, config.ReadSmall})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Safe(path), err)
	}
	return h, nil
}

// environment is what a hooks file can refer to outside itself.
type environment struct {
	port     func(name string) (int, bool)
	readFile func(path string) ([]byte, error)
}

func hinted(cause, hint string) error {
	return fault.Errorf("%s", text.Safe(cause)).WithHint("%s", hint)
}

func parse(data []byte, env environment) (*Hooks, error) {
	var f file
	dec := yaml.NewDecoder(bytes.NewReader(data))
	dec.KnownFields(true)
	err := dec.Decode(&f)
	switch {
	case f.Version > formatVersion: // which explains any unknown field
		return nil, hinted(fmt.Sprintf("version: this keyturn reads only version %d of the hooks file", formatVersion), "upgrade keyturn")
	case err != nil && !errors.Is(err, io.EOF):
		return nil, cmp.Or(config.ExplainSyntax(data), explainDecoding(err))
	case f.Version != formatVersion:
		return nil, hinted("version: the field is missing or wrong", `start the file with "version: 1"`)
	}
	for { // empty documents may follow
		var rest yaml.Node
		err := dec.Decode(&rest)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || rest.Content[0].Tag != "!!null" {
			return nil, hinted("the file has a second YAML document", "put all hooks in one")
		}
	}
	h := newHooks()
	for _, group := range []struct {
		point Point
		list  handlers
	}{{PreRetire, f.PreRetire}, {PreSwap, f.PreSwap}, {PostSwap, f.PostSwap}, {TurnKey, f.TurnKey}} {
		for i, handler := range group.list {
			hook, err := handler.build(i, env, h)
			if err != nil {
				return nil, fmt.Errorf("%s[%d]: %w", group.point, i, err)
			}
			h.add(group.point, hook)
		}
	}
	return h, nil
}

// The length is checked apart: a pattern would copy Unicode's tables for each character, at every start.
var hookName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_. -]*$`)

func (s *handler) build(index int, env environment, h *Hooks) (hook, error) {
	if s == nil || countTrue(s.Exec != nil, s.HTTPGet != nil, s.HTTPPost != nil, s.Sleep != nil) != 1 {
		return hook{}, hinted("a hook needs exactly one of exec, httpGet, httpPost and sleep", `start each hook with its own "- "`)
	}
	built := hook{label: fmt.Sprintf("%q", s.Name), timeout: defaultTimeout}
	switch {
	case s.Name == "":
		built.label = fmt.Sprint("number ", index+1)
	case !hookName.MatchString(s.Name) || utf8.RuneCountInString(s.Name) > 63:
		return hook{}, hinted("name: the name is not valid", "use up to 63 letters, digits, spaces, dots and dashes")
	}
	if s.Sleep != nil {
		built.timeout += s.Sleep.duration()
	}
	if s.Timeout != nil {
		built.timeout = *s.Timeout
	}
	var err error
	switch {
	case s.Exec != nil:
		built.action, err = s.Exec.build()
	case s.Sleep != nil:
		built.action, err = s.Sleep, s.Sleep.validate(built.timeout)
	case s.HTTPGet != nil:
		if built.action, err = s.HTTPGet.build(http.MethodGet, env, h.fallbacks); err != nil {
			err = fmt.Errorf("httpGet.%w", err)
		}
	default:
		if built.action, err = s.HTTPPost.build(http.MethodPost, env, h.fallbacks); err != nil {
			err = fmt.Errorf("httpPost.%w", err)
		}
	}
	if err == nil && built.timeout <= 0 {
		err = hinted("timeout: the timeout must be above zero", "write a duration such as 30s or 5m")
	}
	return built, err
}

func countTrue(conditions ...bool) (n int) {
	for _, c := range conditions {
		if c {
			n++
		}
	}
	return n
}

var (
	faultLine    = regexp.MustCompile(`^(?:yaml: )?(line \d+: )`)
	unknownField = regexp.MustCompile(`(?s)field (.*) not found in type hooks\.(\w+)$`)
	plainField   = regexp.MustCompile(`^[a-z]{1,12}([A-Z][a-z]{2,8}){0,2}$`)
	fieldsOf     = map[string]string{
		"file":        "version, preRetire, preSwap, postSwap, turnKey",
		"handler":     "name, timeout, exec, httpGet, httpPost, sleep",
		"execSpec":    "command",
		"sleepAction": "seconds",
		"httpSpec":    "scheme, host, port, path, httpHeaders, caFile, insecureSkipTLSVerify, allowHTTPFallback",
		"headerSpec":  "name, value, valueFile",
	}
)

// explainDecoding rewords the decoder's error, which names Go types and can
// quote a token, or a key if it was given the wrong file.
func explainDecoding(err error) error {
	message := err.Error()
	typeErr, wellFormed := errors.AsType[*yaml.TypeError](err)
	if wellFormed {
		message = typeErr.Errors[0]
	}
	var line string
	if m := faultLine.FindStringSubmatch(message); m != nil {
		line = m[1]
	}
	switch m := unknownField.FindStringSubmatch(message); {
	case !wellFormed:
		return hinted(line+"the file is not valid YAML", "check the indentation, quotes and brackets")
	case m != nil && plainField.MatchString(m[1]):
		return hinted(fmt.Sprintf("%sunknown field %q", line, m[1]), "the fields here are: "+fieldsOf[m[2]])
	case m != nil:
		return hinted(line+"unknown field", "the fields here are: "+fieldsOf[m[2]])
	case strings.Contains(message, "already"):
		return hinted(line+"a field is set twice", `remove one, or start another hook with "- "`)
	case strings.HasSuffix(message, "time.Duration"):
		return hinted(line+"the timeout is not a duration", "give it a unit, as in 30s or 5m")
	case strings.HasSuffix(message, "into int"), strings.HasSuffix(message, "into float64"):
		return hinted(line+"the value is not a number", "write only the digits, with no quotes and no unit")
	case strings.HasSuffix(message, "[]*string"):
		return hinted(line+"the command is not a list", `there is no shell: write [program, argument], or [sh, -c, "script"]`)
	}
	return hinted(line+"the value is of the wrong type", "compare the file with the example in docs/hooks.md")
}
