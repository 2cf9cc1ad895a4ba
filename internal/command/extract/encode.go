package extract

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v2" // kubectl's, so it quotes whatever kubectl would misread
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// errUnprintable replaces an encoder's own error, which may quote the object.
var errUnprintable = errors.New("it cannot be written in this format; try the other with -o")

// printer writes objects as they come: as YAML documents, or in JSON as kubectl
// would, which is the object if one was named and otherwise a List.
type printer struct {
	out            *bufio.Writer
	asJSON, inList bool
	printed        int
}

func newPrinter(out io.Writer, asJSON bool) *printer {
	return &printer{out: bufio.NewWriterSize(out, 64<<10), asJSON: asJSON}
}

// print returns errUnprintable, or an error of the output.
func (p *printer) print(object *unstructured.Unstructured, named bool) error {
	var before string
	encoded, err := p.encode(object, named)
	switch {
	case err != nil:
		return errUnprintable
	case !p.asJSON && p.printed > 0:
		before = "---\n"
	case p.inList:
		before = ",\n    "
	case p.asJSON && !named:
		before = "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [\n    "
		p.inList = true
	}
	p.printed++
	_, _ = p.out.WriteString(before) // the next write repeats an error
	_, err = p.out.Write(encoded)
	return err
}

func (p *printer) encode(object *unstructured.Unstructured, named bool) ([]byte, error) {
	if !p.asJSON {
		return encodeYAML(object)
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if named {
		encoder.SetIndent("", "  ")
		err := encoder.Encode(object.Object)
		return encoded.Bytes(), err
	}
	encoder.SetIndent("    ", "  ")
	err := encoder.Encode(object.Object)
	return bytes.TrimSpace(encoded.Bytes()), err
}

func encodeYAML(object *unstructured.Unstructured) ([]byte, error) {
	encoded, err := yaml.Marshal(object.Object)
	if err != nil || !hasMergeKey(object.Object) {
		return encoded, err
	}
	// The comment keeps kubectl from taking the whole stream for JSON.
	encoded, err = json.Marshal(object.Object)
	return fmt.Appendf(nil, "# In JSON, because it has a field named \"<<\".\n%s\n", encoded), err
}

// hasMergeKey looks for the one name that the encoder leaves unquoted, and that YAML takes for a command.
func hasMergeKey(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, hasMergeKey)
	case map[string]any:
		for name, field := range value {
			if name == "<<" || hasMergeKey(field) {
				return true
			}
		}
	}
	return false
}

func (p *printer) close() error {
	if p.inList {
		_, _ = p.out.WriteString("\n  ]\n}\n") // Flush repeats an error
	}
	return p.out.Flush()
}
