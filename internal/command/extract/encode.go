package extract

import (
	"encoding/json"
	"fmt"
	"io"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Document returns the objects as kubectl would give them in JSON: the object if
// one was named, and otherwise a List, however few there are.
func (r *Result) Document() json.Marshaler {
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for _, object := range r.Objects {
		if path.Join(object.GetNamespace(), object.GetName()) == r.wanted.Within {
			return object
		}
		list.Items = append(list.Items, *object)
	}
	return list
}

// WriteYAML writes a document for each object.
func (r *Result) WriteYAML(w io.Writer) error {
	separator := ""
	for _, object := range r.Objects {
		document, err := yaml.Marshal(object)
		if err != nil { // which may quote the object
			return fmt.Errorf("%s cannot be written as YAML; use -o json", text.Safe(object.GetName()))
		}
		if _, err := fmt.Fprintf(w, "%s%s", separator, document); err != nil {
			return err
		}
		separator = "---\n"
	}
	return nil
}
