package watch

import (
	"os"
	"strings"
)

// isMountedFile reports whether path, which holds no symlink, is a file that
// is mounted on its own. Such a mount stays with the old file when the host
// renames a new one over it.
func isMountedFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	return err == nil && listsMountPoint(string(mountinfo), path)
}

func listsMountPoint(mountinfo, path string) bool {
	const mountPointField = 4
	escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(path)
	for line := range strings.Lines(mountinfo) {
		if fields := strings.Split(line, " "); len(fields) > mountPointField && fields[mountPointField] == escaped {
			return true
		}
	}
	return false
}
