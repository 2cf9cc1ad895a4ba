// Package extract takes objects out of an etcd snapshot, in a form that another
// cluster accepts. It is the only part of keyturn that shows their content.
package extract

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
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
	// Orphaned counts the Objects that had ownerReferences.
	Orphaned int
	// Unserved counts the Objects in a version that API servers store but do not accept.
	Unserved int

	wanted  Selection
	configs int
	// failures are the objects that could not be extracted.
	failures []scan.Object
}

// KeyUse counts the objects that one key read.
type KeyUse struct {
	Key config.Key
	// Config has the key. It is nil for plaintext.
	Config  *config.File
	Objects int
}

// Run extracts what it can with the keys of configs. It fails if the snapshot has
// no such object, but not for an object that it cannot read: see Result.Err.
func Run(ctx context.Context, snapshot *scan.Snapshot, wanted Selection, configs []*config.File) (*Result, error) {
	r := &Result{wanted: wanted, configs: len(configs)}
	if err := snapshot.Reveal(ctx, wanted.Resource, wanted.Within, configs, r.add); err != nil {
		return nil, err
	}
	if len(r.Objects)+len(r.failures) == 0 {
		return nil, fault.Errorf("the snapshot holds no %s", wanted).
			WithHint(`give a namespaced object as RESOURCE/NAMESPACE/NAME; "keyturn scan --snapshot FILE --no-decrypt -o json" lists the resources`)
	}
	return r, nil
}

func (r *Result) add(found scan.Revealed) {
	var object *unstructured.Unstructured
	if errors.Is(found.Err, scan.ErrNoKey) {
		found.Err = fmt.Errorf("%w (%s)", errNoKey, found.Key)
	} else if found.Err == nil {
		object, found.Err = decode(found.Content)
	}
	if found.Err != nil {
		r.failures = append(r.failures, found.Object)
		return
	}
	if len(object.GetOwnerReferences()) > 0 {
		r.Orphaned++
	}
	if slices.Contains(unserved, object.GetAPIVersion()) {
		r.Unserved++
	}
	makePortable(found.Resource, object)
	r.Objects = append(r.Objects, object)

	i := slices.IndexFunc(r.Keys, func(use KeyUse) bool { return use.Key == found.Key && use.Config == found.By })
	if i < 0 {
		i, r.Keys = len(r.Keys), append(r.Keys, KeyUse{Key: found.Key, Config: found.By})
	}
	r.Keys[i].Objects++
}

var unserved = []string{"apiextensions.k8s.io/v1beta1", "apiregistration.k8s.io/v1beta1"}

// maxNamed bounds the objects that an error names.
const maxNamed = 100

// Err names the objects that could not be extracted. It is fault.Unknown if each
// is for want of a KMS, or of a newer keyturn.
func (r *Result) Err() error {
	if len(r.failures) == 0 {
		return nil
	}
	lines := []string{fmt.Sprintf("could not extract %s, with %s to try:", text.Count(len(r.failures), "object"), text.Count(r.configs, "config"))}
	for _, o := range r.failures[:min(len(r.failures), maxNamed)] {
		lines = append(lines, text.Safe(path.Join(o.Namespace, o.Name)+": "+fault.Message(o.Err)))
	}
	if more := len(r.failures) - maxNamed; more > 0 {
		lines = append(lines, "and "+text.Number(more)+" more")
	}
	failure := fault.Errorf("%s", strings.Join(lines, "\n  "))
	switch {
	case !slices.ContainsFunc(r.failures, func(o scan.Object) bool { return !fault.IsUnknown(o.Err) }):
		_, hint := fault.Split(r.failures[0].Err)
		return fault.Unknown(failure.WithHint("%s", cmp.Or(hint, "start the KMS plugin at the config's endpoint")))
	case slices.ContainsFunc(r.failures, func(o scan.Object) bool { return errors.Is(o.Err, errNoKey) }):
		return failure.WithHint("--config, --keys-from and --state-dir say where to look for keys")
	}
	return failure
}

var errNoKey = errors.New("no config has a key that decrypts it")
