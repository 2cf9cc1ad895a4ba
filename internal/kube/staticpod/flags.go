package staticpod

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// flagValue is one occurrence of a flag.
type flagValue struct {
	text string
	// attached tells "--flag=v" from "--flag v". Only the first form gives a
	// boolean flag its value.
	attached bool
}

// Flag returns the value of one of the component's flags, named without
// dashes. If it is given twice, the last counts.
func (m *Manifest) Flag(name string) (string, bool) {
	values := m.flags[name]
	if len(values) == 0 {
		return "", false
	}
	return values[len(values)-1].text, true
}

// List returns the items of a comma-separated flag, over all its occurrences.
func (m *Manifest) List(name string) []string {
	var items []string
	for _, v := range m.flags[name] {
		for item := range strings.SplitSeq(v.text, ",") {
			item = strings.TrimSpace(item)
			if item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// isOn reports whether a boolean flag is given and true.
func (m *Manifest) isOn(name string) bool {
	values := m.flags[name]
	if len(values) == 0 {
		return false
	}
	last := values[len(values)-1]
	on, _ := strconv.ParseBool(last.text)
	return on || !last.attached
}

func parseFlags(args []string) map[string][]flagValue {
	flags := map[string][]flagValue{}
	for i, arg := range args {
		// A bare "--" does not end the search: wrappers put it before the command.
		arg, isFlag := strings.CutPrefix(arg, "--")
		if !isFlag || arg == "" {
			continue
		}
		name, value, attached := strings.Cut(arg, "=")
		if !attached && i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			value = args[i+1]
		}
		name = strings.ReplaceAll(name, "_", "-") // as Kubernetes' components do
		flags[name] = append(flags[name], flagValue{value, attached})
	}
	return flags
}

func commandLine(c *corev1.Container) []string {
	args := slices.Concat(c.Command, c.Args)
	for i, arg := range args {
		args[i] = expand(arg, c.Env)
	}
	return args
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) as the kubelet does, for the variables whose values
// stand in the manifest.
func expand(s string, env []corev1.EnvVar) string {
	return reference.ReplaceAllStringFunc(s, func(ref string) string {
		if ref == "$$" {
			return "$"
		}
		for _, v := range slices.Backward(env) {
			if v.Name == ref[2:len(ref)-1] && v.ValueFrom == nil {
				return v.Value
			}
		}
		return ref
	})
}
