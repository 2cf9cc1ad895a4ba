package install

import (
	"cmp"
	_ "embed"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/fault"
)

// UnitPath is where the service's unit goes.
const UnitPath = "/etc/systemd/system/keyturn.service"

//go:embed keyturn.service.in
var unitTemplate string

// Systemd describes a keyturn service. Empty fields take their defaults.
type Systemd struct {
	// Root is where the machine's file system is mounted.
	Root                           string
	Binary, Source, Live, StateDir string
	// Args are more flags for "keyturn run".
	Args []string
}

// Plan returns what installs the service. It leaves the configs alone: which
// one the API server runs is not written anywhere that it could look.
func (o Systemd) Plan() (*Plan, error) {
	o.Binary = cmp.Or(o.Binary, Binary)
	o.Source = cmp.Or(o.Source, layout(DefaultDir).source())
	o.Live = cmp.Or(o.Live, layout(DefaultDir).live())
	o.StateDir = cmp.Or(o.StateDir, DefaultStateDir)
	if err := o.validate(); err != nil {
		return nil, err
	}
	p := newPlan(o.Root)
	p.dir(filepath.Dir(o.Source), "for the source")
	if filepath.Dir(o.Live) != filepath.Dir(o.Source) {
		p.dir(filepath.Dir(o.Live), "for the published file")
	}
	p.dir(o.StateDir, "for the archive and the control socket")
	installed := p.host.exists(UnitPath)
	if err := p.file(UnitPath, "the service", o.unit(), 0o644); err != nil {
		return nil, err
	}

	if !p.host.exists(o.Binary) {
		p.warn("%s does not exist. Install keyturn there, or pass --binary.", o.Binary)
	}
	if !p.host.exists(o.Source) {
		p.next("Put the source at %s: a copy of the config that the API server runs or, if it has none, \"keyturn init\".", o.Source)
	}
	if installed {
		p.next("Run: systemctl daemon-reload && systemctl restart keyturn")
		return p, nil
	}
	p.next("Run: systemctl daemon-reload && systemctl enable --now keyturn && keyturn wait --for=published")
	p.next("Then start kube-apiserver with:\n  --%s=%s\n  --%s=true", configFlag, o.Live, reloadFlag)
	return p, nil
}

func (o *Systemd) validate() error {
	if err := cleanPaths(&o.Binary, &o.Source, &o.Live, &o.StateDir); err != nil {
		return err
	}
	if strings.ContainsAny(o.Binary, `"'\$`) {
		return fault.Wrap(OptionError(fmt.Sprintf("systemd cannot run %s", o.Binary))).
			WithHint("use a path without quotes, backslashes or dollar signs")
	}
	if o.Source == o.Live {
		return errSameFile
	}
	return checkText(o.Args...)
}

func (o Systemd) unit() []byte {
	var command []string
	for _, arg := range slices.Concat([]string{"--config=" + o.Source, "--publish=" + o.Live, "--state-dir=" + o.StateDir}, o.Args) {
		command = append(command, unitWord(strings.ReplaceAll(arg, "$", "$$")))
	}
	writable := "ReadWritePaths=" + unitWord(filepath.Dir(o.Live))
	if o.StateDir == DefaultStateDir {
		writable += "\nStateDirectory=keyturn\nStateDirectoryMode=0700"
	} else {
		writable += " " + unitWord(o.StateDir)
	}
	return []byte(strings.NewReplacer(
		"@COMMAND@", unitWord(o.Binary)+" run \\\n    "+strings.Join(command, " \\\n    "),
		"@WRITABLE@", writable,
	).Replace(unitTemplate))
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// unitWord makes s one literal word of a unit file's setting.
func unitWord(s string) string {
	s = strings.ReplaceAll(s, "%", "%%")
	if plainWord.MatchString(s) {
		return s
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}
