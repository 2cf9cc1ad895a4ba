package install

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	corev1 "k8s.io/api/core/v1"

	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// unitDirs are where systemd looks for a system unit, the first one winning.
var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// service is the part of a unit that decides its command line and its user.
type service struct {
	start, directory string
	user             string
	environment      map[string]string
	files            []string
	// serverUnit is only in keyturn's own unit.
	serverUnit string
}

// loadUnit reads kube-apiserver's unit, given by its name or its path. It returns
// a Pod with the same command line that sees the machine's files as they are, so
// that the flags are read in one way. The distribution is nil unless the unit is one's.
func (h host) loadUnit(name string) (*staticpod.Manifest, *distribution, error) {
	paths, err := h.unitFiles(name)
	if err != nil {
		return nil, nil, err
	}
	s := service{environment: map[string]string{}}
	for _, path := range paths {
		data, err := h.read(path)
		if err != nil {
			return nil, nil, err
		}
		if err := s.add(data); err != nil { // its text can quote the file, which may be a config named by mistake
			return nil, nil, fmt.Errorf("%s is not a systemd unit", path)
		}
	}
	for _, file := range s.files {
		path, optional := strings.CutPrefix(file, "-")
		data, err := h.read(path)
		if err != nil && !optional {
			return nil, nil, fmt.Errorf("%s: %w", paths[0], err)
		}
		s.addEnvironmentFile(string(data))
	}
	command := s.commandLine()
	d, err := h.loadDistribution(command)
	if err != nil {
		return nil, nil, err
	}
	if d != nil {
		command, s.user = append([]string{"kube-apiserver"}, d.args...), d.user
	}
	server := standInServer(paths[0], command, "host", "/")
	server.Container.WorkingDir = s.directory
	server.Container.SecurityContext = &corev1.SecurityContext{RunAsUser: new(s.uid())}
	if len(server.List("etcd-servers")) == 0 {
		return nil, nil, fault.Errorf("%s has no --etcd-servers in its ExecStart", paths[0]).
			WithHint("name kube-apiserver's unit; if that starts it from a script, leave --apiserver-unit out and put the cluster flags after --")
	}
	return server, d, nil
}

// uid only tells root from any other user, whose name cannot be looked up under --root.
func (s *service) uid() int64 {
	if s.user == "" || s.user == "0" || s.user == "root" {
		return 0
	}
	return math.MaxInt32
}

// unitFiles returns a unit's file, and then its drop-ins in the order that they apply.
func (h host) unitFiles(name string) ([]string, error) {
	dirs := unitDirs
	if strings.Contains(name, "/") {
		if err := cleanPaths(&name); err != nil {
			return nil, err
		}
		dirs = append(slices.Clone(dirs), filepath.Dir(name))
	} else {
		name = strings.TrimSuffix(name, ".service") + ".service"
		i := slices.IndexFunc(dirs, func(dir string) bool { return h.exists(filepath.Join(dir, name)) })
		if i < 0 {
			return nil, OptionError(fmt.Sprintf("there is no unit %s in %s", name, strings.Join(dirs, ", ")))
		}
		name = filepath.Join(dirs[i], name)
	}
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(dirs) {
		dir = filepath.Join(dir, filepath.Base(name)+".d")
		entries, _ := os.ReadDir(h.path(dir)) // most have none
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".conf" {
				dropIns[entry.Name()] = filepath.Join(dir, entry.Name())
			}
		}
	}
	paths := []string{name}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[base])
	}
	return paths, nil
}

// comment matches a line that systemd skips, even between continued ones.
var comment = regexp.MustCompile(`(?m)^[ \t]*[#;].*\n?`)

func (s *service) add(data []byte) error {
	options, err := unit.DeserializeOptions(bytes.NewReader(comment.ReplaceAll(data, nil)))
	if err != nil {
		return err
	}
	for _, o := range options {
		value := strings.NewReplacer("\\\n", " ", "\\\r\n", " ", "%%", "%").Replace(o.Value)
		switch setting := o.Section + "." + o.Name; {
		case setting == "Service.ExecStart":
			s.start = value
		case setting == "Service."+serverUnitSetting:
			s.serverUnit = strings.Join(words(value), " ")
		case setting == "Service.User":
			s.user = value
		case setting == "Service.WorkingDirectory":
			s.directory = strings.TrimPrefix(value, "-")
		case setting == "Service.Environment" && value == "":
			clear(s.environment)
		case setting == "Service.Environment":
			for _, assignment := range words(value) {
				name, value, _ := strings.Cut(assignment, "=")
				s.environment[name] = value
			}
		case setting == "Service.EnvironmentFile" && value == "":
			s.files = nil
		case setting == "Service.EnvironmentFile":
			s.files = append(s.files, value)
		}
	}
	return nil
}

// assignment matches NAME=VALUE, where a quoted value may span lines.
var assignment = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\(?s:.))*)"|'([^']*)'|((?:\\\n|.)*))`)

func (s *service) addEnvironmentFile(text string) {
	unescape := strings.NewReplacer("\\\n", "", `\"`, `"`, `\\`, `\`)
	for _, m := range assignment.FindAllStringSubmatch(text, -1) {
		s.environment[m[1]] = unescape.Replace(m[2]) + m[3] + strings.TrimSpace(unescape.Replace(m[4]))
	}
}

var (
	wordVariable   = regexp.MustCompile(`^\$\w+$`)
	bracedVariable = regexp.MustCompile(`\$\$|\$\{\w+\}`)
)

// commandLine expands variables as systemd does: $NAME as a word of its own gives
// any number of words, and ${NAME} stays within its word.
func (s *service) commandLine() (args []string) {
	for _, word := range words(s.start) {
		if wordVariable.MatchString(word) {
			args = append(args, words(s.environment[word[1:]])...)
			continue
		}
		args = append(args, bracedVariable.ReplaceAllStringFunc(word, func(reference string) string {
			if reference == "$$" {
				return "$"
			}
			return s.environment[reference[2:len(reference)-1]]
		}))
	}
	return args
}

var (
	word     = regexp.MustCompile(`(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s\\])+`)
	wordPart = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"|'([^']*)'`)
	escaped  = regexp.MustCompile(`\\(.)`)
)

// words splits at spaces outside quotes, and takes the quotes and escapes off.
func words(line string) []string {
	list := word.FindAllString(line, -1)
	for i := range list {
		list[i] = escaped.ReplaceAllString(wordPart.ReplaceAllString(list[i], "$1$2"), "$1")
	}
	return list
}
