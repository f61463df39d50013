package fleet

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// All that comes from the network passes through this package. Of anything that can write a file
// or start a program, it may use only these.
func TestItUsesNothingThatCouldOpenAGate(t *testing.T) {
	allowed := map[string][]string{
		"store": {"Store", "Outcome"}, "os": {"Open", "Stat", "Hostname"}, "owed": {"List"}, "audit": {"Who", "MaxReason"},
		"status": {"Change", "Convert"}, "durable": nil, "journal": nil, "install": nil, "exec": nil, "syscall": nil, "unix": nil, "unsafe": nil, "ioutil": nil,
	}
	names, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var used []string
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.ImportSpec:
				imported, _ := strconv.Unquote(node.Path.Value)
				_, limited := allowed[path.Base(imported)]
				require.False(t, limited && node.Name != nil, "%s renames %s", name, imported)
			case *ast.SelectorExpr:
				require.NotContains(t, []string{"Grant", "Resume", "Accept", "Refresh", "Revoke"}, node.Sel.Name, "%s uses a method of the store other than Stop", name)
				if from, ok := node.X.(*ast.Ident); ok {
					if list, limited := allowed[from.Name]; limited {
						require.Contains(t, list, node.Sel.Name, "%s uses %s.%s", name, from, node.Sel)
						used = append(used, from.Name+"."+node.Sel.Name)
					}
				}
			}
		}
	}
	require.Contains(t, used, "store.Store")
}
