// Package extract takes objects out of an etcd snapshot, in a form that another
// cluster accepts. It is the only part of keyturn that shows their content.
package extract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/scan"
)

// Selection is some of a resource's objects.
type Selection struct {
	Resource string
	// Within is empty, a namespace, a name, or both with a slash between.
	Within string
}

// ParseSelection reads RESOURCE[/NAMESPACE][/NAME].
func ParseSelection(arg string) (Selection, error) {
	parts := strings.Split(strings.TrimSuffix(arg, "/"), "/")
	if len(parts) > 3 || slices.Contains(parts, "") {
		return Selection{}, fault.Errorf("%q is not RESOURCE[/NAMESPACE][/NAME]", arg).WithHint("write it like secrets/default/db-password")
	}
	return Selection{parts[0], strings.Join(parts[1:], "/")}, config.CheckResource(parts[0])
}

func (s Selection) String() string { return strings.TrimSuffix(s.Resource+"/"+s.Within, "/") }

// Result is what a snapshot has of a Selection.
type Result struct {
	Objects []*unstructured.Unstructured
	// Keys are those that read Objects, in order of first use.
	Keys []KeyUse
	// Failures are the objects that could not be extracted.
	Failures []scan.Object
	// Orphaned counts the Objects that had ownerReferences.
	Orphaned int
	// Unserved counts the Objects in a version that API servers store but do not accept.
	Unserved int
}

// KeyUse counts the objects that one key read.
type KeyUse struct {
	Key config.Key
	// Config has the key. It is nil for plaintext.
	Config  *config.File
	Objects int
}

// Run extracts what it can with the keys of configs. It fails if the snapshot has
// no such object, but not for an object that it cannot read.
func Run(ctx context.Context, snapshot *scan.Snapshot, wanted Selection, configs []*config.File) (*Result, error) {
	r := &Result{}
	if err := snapshot.Reveal(ctx, wanted.Resource, wanted.Within, configs, r.add); err != nil {
		return nil, err
	}
	if len(r.Objects)+len(r.Failures) == 0 {
		return nil, fault.Errorf("the snapshot holds no %s", wanted).
			WithHint(`give a namespaced object as RESOURCE/NAMESPACE/NAME; "keyturn scan --no-decrypt -o json" lists the resources`)
	}
	return r, nil
}

func (r *Result) add(found scan.Revealed) {
	var object *unstructured.Unstructured
	if errors.Is(found.Err, scan.ErrNoKey) {
		found.Err = fmt.Errorf("no config has a key that decrypts it (%s)", found.Key)
	} else if found.Err == nil {
		object, found.Err = decode(found.Content)
	}
	if found.Err != nil {
		r.Failures = append(r.Failures, found.Object)
		return
	}
	if len(object.GetOwnerReferences()) > 0 {
		r.Orphaned++
	}
	if slices.Contains(unserved, object.GetAPIVersion()) {
		r.Unserved++
	}
	for _, field := range clusterFields {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	r.Objects = append(r.Objects, object)

	i := slices.IndexFunc(r.Keys, func(use KeyUse) bool { return use.Key == found.Key && use.Config == found.By })
	if i < 0 {
		i, r.Keys = len(r.Keys), append(r.Keys, KeyUse{Key: found.Key, Config: found.By})
	}
	r.Keys[i].Objects++
}

// clusterFields are the metadata that only means something in the cluster that
// wrote it. With owners that do not exist, an object is deleted as garbage.
var clusterFields = []string{
	"uid", "resourceVersion", "generation", "selfLink", "managedFields", "ownerReferences",
	"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
}

var unserved = []string{"apiextensions.k8s.io/v1beta1", "apiregistration.k8s.io/v1beta1"}

// Undecided reports whether every failure is for want of a KMS.
func (r *Result) Undecided() bool {
	return !slices.ContainsFunc(r.Failures, func(o scan.Object) bool { return !fault.IsUnknown(o.Err) })
}
