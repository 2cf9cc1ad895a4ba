package extract

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// maxNamed bounds the objects that an error names.
const maxNamed = 100

var errNoKey = errors.New("no config has a key that decrypts it")

// Result counts what became of the selected objects.
type Result struct {
	Printed int
	// Keys are those that read the printed objects, in order of first use.
	Keys []KeyUse
	// Of those, Orphaned had ownerReferences, and Suspended are Jobs that had finished.
	Orphaned, Suspended int
	// Doubtful may have been changed or deleted in a damaged part of the file.
	// Unauthenticated come from such a file, and have no checksum of their own.
	Doubtful, Unauthenticated int
	// Customs are the custom resources among them.
	Customs []string
	// Derived were left out of a namespace, because a cluster makes them by itself.
	Derived int
	// AlsoDeleted were not printed, because they had been deleted.
	AlsoDeleted int

	wanted  Selection
	configs int
	damaged bool
	gaps    int
	// failed objects could not be extracted. failures has a line for each of the first.
	failed, inconclusive int
	failures             []string
	hint                 string
}

// KeyUse counts the objects that one key read.
type KeyUse struct {
	Key config.Key
	// Config has the secret, under the name KnownAs if that is set. It is nil for plaintext.
	Config  *config.File
	KnownAs config.Key
	Objects int
}

func newResult(snapshot *scan.Snapshot, opts Options) *Result {
	condition := snapshot.Condition()
	return &Result{wanted: opts.Wanted, configs: len(opts.Configs), damaged: condition.Damage != "", gaps: condition.Gaps}
}

// noteChanges counts what makePortable is about to do, where a user would not expect it.
func (r *Result) noteChanges(name string, object *unstructured.Unstructured) {
	if len(object.GetOwnerReferences()) > 0 {
		r.Orphaned++
	}
	if name == "jobs.batch" && hasFinished(object) {
		r.Suspended++
	}
}

func (r *Result) succeed(found scan.Revealed) {
	r.Printed++
	if found.Doubtful {
		r.Doubtful++
	}
	if r.damaged && (found.Key == config.Plaintext || found.Key.Provider == config.AESCBC) {
		r.Unauthenticated++
	}
	if !resource.IsBuiltin(found.Resource) && !slices.Contains(r.Customs, found.Resource) {
		r.Customs = append(r.Customs, found.Resource)
	}
	i := slices.IndexFunc(r.Keys, func(use KeyUse) bool { return use.Key == found.Key && use.Config == found.By })
	if i < 0 {
		i = len(r.Keys)
		r.Keys = append(r.Keys, KeyUse{Key: found.Key, Config: found.By, KnownAs: found.KnownAs})
	}
	r.Keys[i].Objects++
}

func (r *Result) fail(o scan.Object, err error) {
	r.failed++
	switch _, hint := fault.Split(err); {
	case errors.Is(err, scan.ErrNoKey):
		err = fmt.Errorf("%w (%s)", errNoKey, o.Key)
		r.hint = "--config, --keys-from and --state-dir say where to look for keys"
	case errors.Is(err, scan.ErrZeroed) && o.Key == config.Plaintext:
		r.hint = cmp.Or(r.hint, "if an object in plaintext really has such zeros, --verbatim prints it")
	case fault.IsUnknown(err):
		r.inconclusive++
		r.hint = cmp.Or(r.hint, hint, "start the KMS plugin at the config's endpoint")
	}
	if len(r.failures) < maxNamed {
		name := path.Join(o.Namespace, o.Name)
		if r.wanted.Resource == All {
			name = o.Resource + "/" + name
		}
		r.failures = append(r.failures, text.Safe(name+": "+fault.Message(err)))
	}
}

// Err names the objects that could not be extracted. It is fault.Unknown if each
// is for want of a KMS, or of a newer keyturn.
func (r *Result) Err() error {
	if r.failed == 0 && r.gaps > 0 {
		return errors.New("all that is whole was printed, but the damaged parts of the file may have held more")
	}
	if r.failed == 0 {
		return nil
	}
	lines := append([]string{fmt.Sprintf("could not extract %s, with %s to try:", text.Count(r.failed, "object"), text.Count(r.configs, "config"))}, r.failures...)
	if more := r.failed - len(r.failures); more > 0 {
		lines = append(lines, "and "+text.Number(more)+" more")
	}
	err := fault.Errorf("%s", strings.Join(lines, "\n  ")).WithHint("%s", r.hint)
	if r.inconclusive == r.failed {
		return fault.Unknown(err)
	}
	return err
}
