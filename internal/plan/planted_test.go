package plan_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// bugs has, for each of the planner's predicates, code that makes it too hopeful.
var bugs = map[string]string{
	"Input.Waives":            "return true",
	"Input.files":             "if in.Published != nil { return []*config.File{in.Published} }",
	"Input.members":           "return []Member{in.Self}",
	"Input.patterns":          "return config.Patterns(in.Source.Shape())",
	"Server.writers":          "return nil",
	"Unmapped.needs":          "return false",
	"isUnknown":               "return false",
	"lacking":                 "return nil",
	"patternOf":               `return "nothing"`,
	"planner.decrypted":       "return true",
	"planner.dropped":         "return nil",
	"planner.established":     "return []config.Key{p.Source.Shape().WriteKey(pattern).Named()}",
	"planner.evidence":        "if p.Stored != nil { return Decision{} }",
	"planner.held":            "if p.Published != nil { return []*config.File{p.Published} }",
	"planner.heldLayout":      "return p.layoutOf(p.Source.Shape().Keys)",
	"planner.lostAlready":     "return true",
	"planner.noWorse":         "return true",
	"planner.peersRead":       "return nil",
	"planner.promoted":        "return nil",
	"planner.readsStored":     "return Decision{}",
	"planner.readsUnmapped":   "return nil",
	"planner.readsWriters":    "return nil",
	"planner.scanDecrypted":   "return true",
	"planner.stranded":        "return nil",
	"planner.unmappedNeeding": "return Unmapped{}, false",
	"planner.unused":          "return Decision{}",
	"planner.verdict":         "return reads",
	"planner.waivesTrial":     "return true",
	"planner.writersOf":       "return nil",
	"worst":                   "return nil",
}

// traps are scenes in which the source must not be published yet.
var traps = []string{
	"on b; running secrets: a; on a; running secrets: a b; source secrets: b a",
	"on b; running secrets: b a; on a; running secrets: a b; source secrets: a",
	"on b; running secrets: a; running unknown; on a; running secrets: a b; source secrets: a",
	"running secrets: a b; stored 1 secrets b; source secrets: a",
	"running secrets: a b; etcd cut; source secrets: a",
	"running secrets: a b; overwrite secrets: a; confirm; stored 1 secrets b; source secrets: a # again",
	"running configmaps,secrets: a; stored 1 configmaps a; source secrets: a; approve plaintext",
	"running *.*: a b; unmapped /registry/other/x b; source *.*: a",
	"running secrets: kms:v; trials off; source secrets: kms:v@2",
	"stored 1 secrets b; source secrets: a",
	"on b; running secrets: a b; on a; stored 1 secrets b; source secrets: a; approve unreadable",
	"strangers x; stored 1 secrets b; source secrets: a b",
}

// The bugs are compiled into a copy of the package, where plan.Planted turns one on
// at a time. Each has to get a step past the planner, and no step past the invariant.
func TestTheInvariantStopsABugInEachPredicate(t *testing.T) {
	const inCopy = "KEYTURN_BUGS_PLANTED"
	if os.Getenv(inCopy) == "" {
		cmd := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay="+plantBugs(t), "-run=^"+t.Name()+"$", ".")
		cmd.Env = append(os.Environ(), inCopy+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	for name := range bugs {
		stopped := false
		for _, trap := range traps {
			sound, buggy := playWith(t, "", trap), playWith(t, name, trap)
			fx.Equal(t, "the sound planner is stopped in "+trap, strings.Contains(sound, "UnsafeStep"), false)
			stopped = stopped || strings.Contains(buggy, "UnsafeStep")
			if strings.Contains(sound+buggy, "(the source)") {
				t.Errorf("with a bug in %s, the source was published in: %s", name, trap)
			}
		}
		if !stopped {
			t.Errorf("the bug in %s was stopped in no trap", name)
		}
	}
}

func playWith(t *testing.T, bug, script string) string {
	plan.Planted = bug
	defer func() { plan.Planted = "" }()
	s := newScene(t, new(bytes.Buffer))
	for line := range strings.SplitSeq(script+"; next", "; ") {
		command, arg, _ := strings.Cut(line, " ")
		s.do(command, arg)
	}
	return s.out.String()
}

// functions returns those of the package's files, by file.
func functions(t *testing.T) (*token.FileSet, map[string][]*ast.FuncDecl) {
	paths, err := filepath.Glob("*.go")
	fx.Must(t, err)
	positions, byFile := token.NewFileSet(), map[string][]*ast.FuncDecl{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		for _, decl := range must(parser.ParseFile(positions, path, nil, 0)).Decls {
			if f, ok := decl.(*ast.FuncDecl); ok {
				byFile[path] = append(byFile[path], f)
			}
		}
	}
	return positions, byFile
}

// plantBugs returns an overlay for the go command.
func plantBugs(t *testing.T) string {
	positions, byFile := functions(t)
	replace, planted := map[string]string{}, 0
	for path, decls := range byFile {
		code := must(os.ReadFile(path))
		for _, f := range slices.Backward(decls) {
			name := f.Name.Name
			if f.Recv != nil {
				name = fmt.Sprint(f.Recv.List[0].Type, ".", name)
			}
			if bug, ok := bugs[name]; ok {
				code = slices.Insert(code, positions.Position(f.Body.Lbrace).Offset+1, fmt.Appendf(nil, "if Planted == %q { %s };", name, bug)...)
				planted++
			}
		}
		replace[must(filepath.Abs(path))] = testenv.WriteFile(t, path, string(code))
	}
	fx.Equal(t, "predicates found", planted, len(bugs))
	return testenv.WriteFile(t, "overlay.json", string(must(json.Marshal(map[string]map[string]string{"Replace": replace}))))
}

func TestTheInvariantCallsNothingOfThePlanner(t *testing.T) {
	_, byFile := functions(t)
	var own []*ast.FuncDecl
	planners := map[string]bool{}
	for path, decls := range byFile {
		for _, f := range decls {
			if strings.HasPrefix(path, "invariant") {
				own = append(own, f)
			} else {
				planners[f.Name.Name] = true
			}
		}
	}
	wording := []string{"Abridge", "label"}
	for _, f := range own {
		ast.Inspect(f, func(node ast.Node) bool {
			call, ok := node.(*ast.CallExpr)
			if !ok {
				return true
			}
			// A function that is passed on is called too.
			for i, callee := range append([]ast.Expr{call.Fun}, call.Args...) {
				if method, ok := callee.(*ast.SelectorExpr); ok && i == 0 {
					callee = method.Sel
				}
				name, ok := callee.(*ast.Ident)
				if ok && name.Obj == nil && planners[name.Name] && !slices.Contains(wording, name.Name) {
					t.Errorf("%s uses the planner's %s", f.Name, name)
				}
			}
			return true
		})
	}
}
