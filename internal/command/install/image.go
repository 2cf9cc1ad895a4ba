package install

import (
	"regexp"
	"strings"
)

// localRepository is the image in the release's tarball. No runtime completes
// a name under "localhost" to some registry's, where a stranger could own it.
const localRepository = "localhost/keyturn"

var (
	imageReference = regexp.MustCompile(`^[\w\[][\w\[\].:/@-]*$`)
	notInTag       = regexp.MustCompile(`[^\w.-]`)
)

// ImageName returns the name under which a version's tarball is imported.
func ImageName(version string) string {
	if version == "" || version == "(devel)" {
		version = "dev"
	}
	return localRepository + ":" + notInTag.ReplaceAllString(version, "_")
}

func isImported(image string) bool { return strings.HasPrefix(image, localRepository+":") }
