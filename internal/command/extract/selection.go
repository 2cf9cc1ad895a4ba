package extract

import (
	"path"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// All stands for every resource in a Selection.
const All = "all"

// Selection is some of a resource's objects, or with All a namespace.
type Selection struct {
	Resource string
	// Within is empty, a namespace, a name, or both with a slash between.
	Within string
}

// ParseSelection reads RESOURCE[/NAMESPACE][/NAME], or all/NAMESPACE.
func ParseSelection(arg string) (Selection, error) {
	parts := strings.Split(strings.TrimSuffix(arg, "/"), "/")
	if len(parts) > 3 || slices.Contains(parts, "") || (parts[0] == All && len(parts) != 2) {
		return Selection{}, fault.Errorf("%q is not RESOURCE[/NAMESPACE][/NAME], or all/NAMESPACE", arg).WithHint("write it like secrets/default/db-password")
	}
	s := Selection{parts[0], strings.Join(parts[1:], "/")}
	if s.Resource == All {
		return s, nil
	}
	return s, config.CheckResource(s.Resource)
}

func (s Selection) String() string { return strings.TrimSuffix(s.Resource+"/"+s.Within, "/") }

// Has reports whether an object is selected.
func (s Selection) Has(o resource.Object) bool {
	if s.Resource == All {
		return s.Within == "" || o.Namespace == s.Within || (o.Resource == "namespaces" && o.Name == s.Within)
	}
	return o.Resource == s.Resource && (s.Within == "" || o.Namespace == s.Within || s.names(o.Namespace, o.Name))
}

// names reports whether the selection is this one object.
func (s Selection) names(namespace, name string) bool {
	return s.Resource != All && path.Join(namespace, name) == s.Within
}
