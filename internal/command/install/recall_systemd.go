package install

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// serverUnitSetting records --apiserver-unit in keyturn's unit. systemd passes over
// a setting that starts with "X-".
const serverUnitSetting = "X-APIServerUnit"

// recall fills the empty options from the unit that an earlier run wrote, without the
// operator's drop-ins, and returns the flags that the installer chose then. Those end
// with --state-dir, and the operator's follow.
func (o *Systemd) recall(h host) (own []string, err error) {
	data, err := h.readIfThere(UnitPath)
	unit := service{environment: map[string]string{}}
	_ = unit.add(data) // a damaged file recalls nothing, and is replaced
	command := unit.commandLine()
	end := slices.IndexFunc(command, func(word string) bool { return flagName(word) == "state-dir" })
	if end < 0 {
		o.Args = mergeFlags(nil, o.Args)
		return nil, err
	}
	own, args := command[:end+1], command[end+1:]
	trailing := trailingOwnFlags(args)
	if !o.namesServer() {
		o.ServerUnit, o.ServerManifest = unit.serverUnit, flagValue(slices.Concat(own, trailing), "apiserver-manifest")
	}
	if o.namesServer() { // or else nothing could give those flags again
		own, args = slices.Concat(own, trailing), args[len(trailing):]
	}
	o.Binary = cmp.Or(o.Binary, command[0])
	o.Source, o.Published = cmp.Or(o.Source, flagValue(own, "config")), cmp.Or(o.Published, flagValue(own, "publish"))
	o.StateDir = cmp.Or(o.StateDir, flagValue(own, "state-dir"))
	if kubeconfig := flagValue(own, "kubeconfig"); kubeconfig != "" {
		o.Dir = cmp.Or(o.Dir, filepath.Dir(filepath.Dir(kubeconfig)))
	}
	if !o.Join {
		o.Share = cmp.Or(o.Share, new(flagValue(own, shareFlag) != ""))
	}
	o.Args = mergeFlags(args, o.Args)
	return own, nil
}

// trailingOwnFlags returns the installer's flags in a unit of an earlier release, which
// wrote them after --state-dir: from the API server's address to keyturn's kubeconfig.
func trailingOwnFlags(args []string) []string {
	for i, word := range args {
		switch name := flagName(word); {
		case i == 0 && !strings.HasPrefix(name, "apiserver-"):
			return nil
		case name == "kubeconfig" && strings.HasSuffix(word, tree("/").kubeconfig()):
			return args[:i+1]
		case i > 0 && !strings.HasPrefix(name, "etcd-") && !slices.Contains([]string{"feature-gates", shareFlag, "drain"}, name):
			return nil
		}
	}
	return nil
}
