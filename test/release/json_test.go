package release_test

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// TestJSON reads types and not output, because no one run prints every field.
// Each file in testdata/json is a command's fields and their values, such as the
// reasons. One of the types that are printed must have them all, whatever it is
// called and wherever it is declared.
func TestJSON(t *testing.T) {
	l := newLoader(t, "linux")
	l.load(t, "cmd/keyturn")
	var documents [][]string
	for name, instance := range l.info.Instances {
		if name.Name == "printResult" || name.Name == "printJSON" {
			documents = append(documents, l.describe("", instance.TypeArgs.At(0)))
		}
	}
	if len(documents) == 0 {
		t.Fatal("no command calls printResult: name here the generic function that prints JSON")
	}

	files, err := os.ReadDir("testdata/json")
	fx.Must(t, err)
	for _, file := range files {
		t.Run(file.Name(), func(t *testing.T) {
			name := filepath.Join("json", file.Name())
			want := released(t, name)
			keeps(t, name, slices.MinFunc(documents, func(a, b []string) int {
				return cmp.Or(len(missing(want, a))-len(missing(want, b)), len(a)-len(b))
			}))
		})
	}
}

// describe lists what encoding/json makes of a type, in lines such as
// ".steps[].done bool" and ".phase = InSync".
func (l *loader) describe(path string, typ types.Type) []string {
	typ = types.Unalias(typ)
	var lines []string
	if named, ok := typ.(*types.Named); ok {
		if encoded := l.encodedAs(named); encoded != nil {
			return append(l.describe(path, encoded), spellings(path, named)...)
		}
		lines = constants(path, named)
	}
	switch typ := typ.Underlying().(type) {
	case *types.Pointer:
		return l.describe(path, typ.Elem())
	case *types.Slice:
		return l.describe(path+"[]", typ.Elem())
	case *types.Map:
		return l.describe(path+".*", typ.Elem())
	case *types.Struct:
		for i := range typ.NumFields() {
			lines = append(lines, l.describeField(path, typ.Field(i), typ.Tag(i))...)
		}
	case *types.Basic:
		kind := typ.Name()
		if typ.Info()&types.IsNumeric != 0 {
			kind = "number"
		}
		lines = append(lines, path+" "+kind)
	}
	return lines
}

func (l *loader) describeField(path string, field *types.Var, tag string) []string {
	name, _, _ := strings.Cut(reflect.StructTag(tag).Get("json"), ",")
	switch {
	case name == "" && field.Embedded():
		return l.describe(path, field.Type())
	case name == "-" || !field.Exported():
		return nil
	}
	return l.describe(path+"."+cmp.Or(name, field.Name()), field.Type())
}

// encodedAs returns the type that stands in for one that encodes itself, or nil.
func (l *loader) encodedAs(named *types.Named) (encoded types.Type) {
	for method := range named.Methods() {
		if method.Name() == "MarshalText" {
			return types.Typ[types.String]
		}
		if method.Name() != "MarshalJSON" {
			continue
		}
		encoded = types.Typ[types.String] // of other modules' types, only times are printed
		for expr := range l.info.Types {
			call, ok := expr.(*ast.CallExpr)
			if ok && method.Scope() != nil && method.Scope().Contains(call.Pos()) && types.ExprString(call.Fun) == "json.Marshal" {
				encoded = l.info.TypeOf(call.Args[0])
			}
		}
	}
	return encoded
}

// spellings lists the values of a type's verdict as it encodes them, for the types that respell it.
func spellings(path string, named *types.Named) (lines []string) {
	for _, verdict := range []status.Verdict{status.True, status.False, status.Unknown, status.Skipped, status.Ignored} {
		field, value := "status", json.Marshaler(checks.Line{Status: verdict})
		switch named.Obj().Name() {
		case "Line":
		case "Premise":
			field, value = "state", status.Premise{State: verdict}
		default:
			return nil
		}
		var fields map[string]json.RawMessage
		if data, err := value.MarshalJSON(); err == nil && json.Unmarshal(data, &fields) == nil {
			lines = append(lines, path+"."+field+" = "+strings.Trim(string(fields[field]), `"`))
		}
	}
	return lines
}

// constants lists the values that are declared for a string type.
func constants(path string, named *types.Named) (lines []string) {
	if named.Obj().Pkg() == nil {
		return nil
	}
	scope := named.Obj().Pkg().Scope()
	for _, name := range scope.Names() {
		if c, ok := scope.Lookup(name).(*types.Const); ok && types.Identical(c.Type(), named) && c.Val().Kind() == constant.String {
			lines = append(lines, path+" = "+constant.StringVal(c.Val()))
		}
	}
	return lines
}
