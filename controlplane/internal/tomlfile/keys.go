package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"
)

// keyReader notes each key's line, and refuses unknown keys and values of the wrong form. The decoder
// would lose the lines, forgive "Needs" beside "needs", and speak of Go's types.
type keyReader struct {
	unstable.Parser
	top           place
	lines, counts map[string]int // counts are of each kind of table
	line, seen    int            // seen is how many bytes have been counted for line
}

// place is a key, with its last part and the type that it is decoded into.
type place struct {
	key, name string
	form      reflect.Type
}

func (p place) element(n int) place {
	return place{p.key + "." + strconv.Itoa(n), p.name, p.form.Elem()}
}

// readKeys leaves most mistakes of syntax to the decoder.
func readKeys(content []byte, form reflect.Type, lines map[string]int) (line int, err error) {
	r := keyReader{top: place{form: form}, lines: lines, counts: map[string]int{}, line: 1}
	r.Reset(content)
	for table := r.top; err == nil && r.NextExpression(); {
		if expression := r.Expression(); expression.Kind == unstable.KeyValue {
			err = r.pair(table, expression)
		} else {
			table, err = r.descend(r.top, expression)
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](r.Error()); ok && len(syntax.Highlight) > 0 {
		line := r.Shape(r.Range(syntax.Highlight)).Start.Line
		switch {
		case syntax.Highlight[0] >= utf8.RuneSelf:
			return line, errors.New("only ASCII may stand here; use straight quotes and plain spaces")
		case strings.HasPrefix(syntax.Message, "expected keyword") || strings.HasSuffix(syntax.Message, "at start of value"):
			// The parser takes a bare nobody for a mistyped nan.
			return line, errors.New(`expected a value; put a text in " "`)
		}
	}
	return r.line, err
}

// descend follows a node's dotted key.
func (r *keyReader) descend(at place, node *unstable.Node) (place, error) {
	for parts := node.Key(); parts.Next(); {
		name, offset := string(parts.Node().Data), int(parts.Node().Raw.Offset)
		r.line, r.seen = r.line+bytes.Count(r.Data()[r.seen:offset], []byte("\n")), offset
		if at.form.Kind() == reflect.Interface { // anything goes below it
			return at, nil
		}
		form, err := member(at.form, name)
		if err != nil {
			if home := homeOf(r.top.form, name); home != "" && node.Kind == unstable.KeyValue {
				err = fmt.Errorf("%w; move it %s", err, home)
			}
			return at, err
		}
		at = place{strings.TrimPrefix(at.key+"."+name, "."), name, form}
		if node.Kind != unstable.KeyValue && form.Kind() == reflect.Slice {
			if parts.IsLast() && node.Kind != unstable.ArrayTable {
				return at, fmt.Errorf("write [[%s]], with two pairs of brackets", name)
			} else if parts.IsLast() {
				r.counts[at.key]++
			}
			at = at.element(r.counts[at.key] - 1)
		}
	}
	if first := r.lines[at.key]; first != 0 && at.form.Kind() != reflect.Interface {
		return at, fmt.Errorf("%.80s stands twice in one table, first on line %d; join the two, or begin a new table in between", at.name, first)
	}
	r.lines[at.key] = r.line
	return at, nil
}

func (r *keyReader) pair(table place, pair *unstable.Node) error {
	at, err := r.descend(table, pair)
	if err != nil {
		return err
	}
	return r.value(at, at.form, pair.Value())
}

// value takes the form of the key's whole value too, for the message about an element.
func (r *keyReader) value(at place, whole reflect.Type, value *unstable.Node) (err error) {
	if at.form.Kind() == reflect.Interface {
		return nil
	}
	if kind, _ := spelling(at.form); kind != value.Kind {
		_, wanted := spelling(whole)
		return fmt.Errorf("this value has the wrong form: %.80s must be %s", at.name, wanted)
	}
	for n, children := 0, value.Children(); err == nil && children.Next(); n++ {
		if value.Kind == unstable.InlineTable {
			err = r.pair(at, children.Node())
		} else {
			err = r.value(at.element(n), whole, children.Node())
		}
	}
	return err
}

// spelling is how a value of this type is written.
func spelling(form reflect.Type) (unstable.Kind, string) {
	switch form.Kind() {
	case reflect.Slice:
		_, element := spelling(form.Elem())
		return unstable.Array, "a list in [ ], each item " + element
	case reflect.Struct, reflect.Map:
		return unstable.InlineTable, "a table"
	case reflect.String:
		return unstable.String, `a text in " "`
	}
	return unstable.Integer, "a whole number"
}

// member is the type of a table's key.
func member(form reflect.Type, name string) (reflect.Type, error) {
	if form.Kind() == reflect.Map {
		return form.Elem(), nil
	} else if form.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%.80q stands where no table may", name)
	}
	var known []string
	for field := range form.Fields() {
		switch key := field.Tag.Get("toml"); {
		case slices.Contains([]string{"", "-"}, key):
		case key == name:
			return field.Type, nil
		default:
			heading, _ := asTable(field)
			known = append(known, heading)
		}
	}
	return nil, fmt.Errorf("unknown key %.80q; this place takes %s", name, strings.Join(known, ", "))
}

// asTable spells a key as its heading and gives the table's type, if it is a table.
func asTable(field reflect.StructField) (heading string, table reflect.Type) {
	switch key := field.Tag.Get("toml"); {
	case field.Type.Kind() == reflect.Struct:
		return "[" + key + "]", field.Type
	case field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
		return "[[" + key + "]]", field.Type.Elem()
	default:
		return key, nil
	}
}

// homeOf says where a misplaced key belongs, or nothing if no table takes it.
func homeOf(top reflect.Type, name string) string {
	if _, err := member(top, name); err == nil {
		return "above the first line in [brackets]"
	}
	var homes []string
	for field := range top.Fields() {
		if heading, table := asTable(field); table != nil && field.Tag.Get("toml") != "" {
			if _, err := member(table, name); err == nil {
				homes = append(homes, "below "+heading)
			}
		}
	}
	return strings.Join(homes, " or ")
}
