// Package resource knows the resources that kube-apiserver stores, and where
// in etcd it stores them. A resource is spelt as in an EncryptionConfiguration:
// "secrets", "deployments.apps". A path is an etcd key without the server's
// prefix and its slash: "secrets/default/token".
package resource

import (
	"slices"
	"strings"
)

var dirByName, nameByDir = func() (dirs, names map[string]string) {
	dirs, names = map[string]string{}, map[string]string{}
	for _, b := range builtins {
		dir := b.dir
		if dir == "" {
			dir, _ = Split(b.name)
		}
		dirs[b.name], names[dir] = dir, b.name
	}
	return dirs, names
}()

// Split returns a resource's plural and its group, which is empty for core.
func Split(resource string) (plural, group string) {
	plural, group, _ = strings.Cut(resource, ".")
	return plural, group
}

// Builtin returns the resources that some release of kube-apiserver stores.
func Builtin() []string {
	names := make([]string, len(builtins))
	for i, b := range builtins {
		names[i] = b.name
	}
	return names
}

// IsBuiltin reports whether Builtin lists resource.
func IsBuiltin(resource string) bool {
	_, ok := dirByName[resource]
	return ok
}

// Object says which object a path holds.
type Object struct {
	Resource string
	// Namespace is empty for a cluster-scoped object.
	Namespace string
	Name      string
}

// Locate returns the object that is stored at path. It reports false for the
// paths of NeverEncrypted, and for any that it does not know.
func Locate(path string) (Object, bool) {
	resource, rest, ok := cutResource(strings.TrimPrefix(path, "/"))
	if !ok {
		return Object{}, false
	}
	// No name may hold a slash, so the number of segments gives the scope.
	if namespace, name, ok := strings.Cut(rest, "/"); ok {
		return Object{resource, namespace, name}, true
	}
	return Object{Resource: resource, Name: rest}, true
}

// FromPath returns the resource of the object that is stored at path.
func FromPath(path string) (resource string, ok bool) {
	o, ok := Locate(path)
	return o.Resource, ok
}

func cutResource(path string) (resource, rest string, ok bool) {
	first, rest, _ := strings.Cut(path, "/")
	if name, ok := nameByDir[first]; ok {
		return name, rest, rest != ""
	}
	second, rest, _ := strings.Cut(rest, "/")
	if second == "" || rest == "" {
		return "", "", false
	}
	if name, ok := nameByDir[path[:len(first)+1+len(second)]]; ok {
		return name, rest, true
	}
	// A custom resource's group always has a dot, and its plural never has.
	if strings.Contains(first, ".") && !strings.Contains(second, ".") {
		return second + "." + first, rest, true
	}
	return "", "", false
}

// NeverEncrypted reports whether path holds the API server's own bookkeeping,
// which is no resource and which no config applies to.
func NeverEncrypted(path string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return slices.Contains(internalDirs, first)
}

// Dir returns what the paths of a resource's objects start with, final slash
// included. A resource that is not built in is taken to be a custom one; Dir
// reports false if it cannot be that either.
func Dir(resource string) (string, bool) {
	if dir, ok := dirByName[resource]; ok {
		return dir + "/", true
	}
	plural, group := Split(resource)
	if plural == "" || plural == "*" || !strings.Contains(group, ".") {
		return "", false
	}
	return group + "/" + plural + "/", true
}

// Path returns where the object is stored. It is the inverse of Locate.
func (o Object) Path() (string, bool) {
	dir, ok := Dir(o.Resource)
	if !ok {
		return "", false
	}
	if o.Namespace != "" {
		dir += o.Namespace + "/"
	}
	return dir + o.Name, true
}
