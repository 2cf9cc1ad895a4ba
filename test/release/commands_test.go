package release_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var (
	subcommandList = regexp.MustCompile(`(?m)^[\w ]*Commands:\n((?:  .*\n)+)`)
	// A default in words, "(default: ...)", is worked out at run time and tested there.
	flagLine = regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+(?: \S+)?)   .*?( \(default [^:].*\))?$`)
)

func TestCommandsAndFlags(t *testing.T) {
	var got []string
	var describe func(command ...string)
	describe = func(command ...string) {
		help, _, exit := testenv.Run(t, append(slices.Clip(command), "--help")...)
		name := strings.TrimSpace("keyturn " + strings.Join(command, " "))
		fx.Equal(t, "exit status of "+name+" --help", exit, 0)
		got = append(got, name)
		_, flags, _ := strings.Cut(strings.ReplaceAll(help, "[=true|false]", ""), "\nFlags:\n")
		for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
			got = append(got, name+" "+match[2]+match[3])
			if short := match[1]; short != "" {
				got = append(got, name+" "+short+match[2])
			}
		}
		for _, list := range subcommandList.FindAllStringSubmatch(help, -1) {
			for line := range strings.Lines(list[1]) {
				if sub := strings.Fields(line)[0]; sub != "help" {
					describe(append(slices.Clip(command), sub)...)
				}
			}
		}
	}
	describe()
	keeps(t, "commands.txt", got)
}
