package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Render writes blocks as YAML. The same blocks always give the same bytes.
func Render(blocks []Block) (*File, error) {
	var b strings.Builder
	b.WriteString("apiVersion: " + apiVersion + "\nkind: " + kind + "\nresources:\n")
	for _, block := range blocks {
		b.WriteString("  - resources:\n")
		for _, resource := range block.Resources {
			fmt.Fprintf(&b, "      - %s\n", scalar(resource))
		}
		b.WriteString("    providers:\n")
		for i, e := range block.Entries {
			switch p := e.Key.Provider; {
			case p == Identity:
				b.WriteString("      - identity: {}\n")
			case p.IsKMS():
				renderKMS(&b, e)
			case e.secret == nil:
				return nil, fmt.Errorf("cannot write key %q: its secret is not known", e.Key)
			default:
				if i == 0 || block.Entries[i-1].Key.Provider != p {
					fmt.Fprintf(&b, "      - %s:\n          keys:\n", p)
				}
				fmt.Fprintf(&b, "            - name: %s\n              secret: %s\n", scalar(e.Key.Name), scalar(e.secret.reveal()))
			}
		}
	}
	f, err := Parse([]byte(b.String()))
	if err != nil {
		return nil, withoutLine(err)
	}
	if !sameBlocks(f.blocks, blocks) {
		return nil, &Error{Cause: "the config does not read back as it was written", Hint: "use plain text for the names of keys and resources"}
	}
	return f, nil
}

func renderKMS(b *strings.Builder, e Entry) {
	fmt.Fprintf(b, "      - kms:\n          apiVersion: %s\n          name: %s\n          endpoint: %s\n",
		strings.TrimPrefix(string(e.Key.Provider), "kms-"), scalar(e.Key.Name), scalar(e.KMS.Endpoint))
	if e.KMS.Timeout != 0 {
		fmt.Fprintf(b, "          timeout: %s\n", e.KMS.Timeout)
	}
	if e.KMS.CacheSize != 0 {
		fmt.Fprintf(b, "          cachesize: %d\n", e.KMS.CacheSize)
	}
}

// sameBlocks reports whether a and b give the same resources the same keys.
func sameBlocks(a, b []Block) bool {
	return slices.EqualFunc(a, b, func(a, b Block) bool {
		return slices.EqualFunc(a.Resources, b.Resources, func(a, b string) bool { return canonical(a) == canonical(b) }) &&
			slices.EqualFunc(a.Entries, b.Entries, func(a, b Entry) bool { return a.Key == b.Key })
	})
}

var (
	// plainScalar is text that needs no quotes: it starts with a letter, or
	// ends in base64's padding, so it cannot be taken for a number or a date.
	plainScalar = regexp.MustCompile(`^(?:[A-Za-z](?:[\w./:+=-]*[\w/+=-])?|[A-Za-z0-9+/]+=+)$`)
	// keywords are what YAML 1.1, which kube-apiserver reads, takes for a boolean or null.
	keywords = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
)

// scalar spells s so that YAML reads it back as that text.
func scalar(s string) string {
	if plainScalar.MatchString(s) && !slices.Contains(keywords, strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(s) // YAML has all of Go's escapes
}
