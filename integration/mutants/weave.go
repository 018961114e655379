package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// A build takes seconds and most tests take less, so all mutants go into one build. A function
// that has one begins with a changed copy of its own body, which runs only if the environment names it:
//
//	func (r *Record) Past() bool {
//		if mutantInForce == "the mutant's name" { return func() bool { return false }() }
//		return r.age != current
//	}

// switchVariable is the environment variable that names the mutant in force.
const switchVariable = "CRI_LEDGER_MUTANT"

// weave returns the files that the mutants change or add, by path. It builds
// nothing, so a table that no longer fits the source fails at once, with all its faults.
func weave(chosen []mutant) (map[string][]byte, error) {
	byFile, names := map[string][]mutant{}, map[string]bool{}
	var faults error
	for _, m := range chosen {
		if names[m.name] {
			faults = errors.Join(faults, fmt.Errorf("two mutants are named %q", m.name))
		}
		byFile[m.file], names[m.name] = append(byFile[m.file], m), true
	}
	sources := map[string][]byte{}
	for _, path := range slices.Sorted(maps.Keys(byFile)) {
		faults = errors.Join(faults, weaveFile(sources, path, byFile[path]))
	}
	return sources, faults
}

func weaveFile(sources map[string][]byte, path string, chosen []mutant) (faults error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	text := func(n ast.Node) []byte { return source[n.Pos()-file.FileStart : n.End()-file.FileStart] }
	branches := map[int]string{} // by the offset at which they go
	for _, m := range chosen {
		if n := bytes.Count(source, []byte(m.from)); n != 1 {
			faults = errors.Join(faults, fmt.Errorf("%s: %s has %q %d times, and not once", m.name, path, m.from, n))
			continue
		}
		from := file.FileStart + token.Pos(bytes.Index(source, []byte(m.from)))
		signature, body := functionAround(file, from, from+token.Pos(len(m.from)))
		if body == nil {
			faults = errors.Join(faults, fmt.Errorf("%s: %s has %q outside the body of a function", m.name, path, m.from))
			continue
		}
		changed := bytes.Replace(text(body), []byte(m.from), []byte(m.to), 1)
		call := fmt.Sprintf("func() %s(); return", changed)
		if signature.Results != nil {
			call = fmt.Sprintf("return func() %s %s()", text(signature.Results), changed)
		}
		// The line directives have the compiler name the mutant that does not build.
		at := files.Position(body.Lbrace + 1)
		branches[at.Offset] += fmt.Sprintf("/*line %s:1*/ if mutantInForce == %q { %s }; /*line %s:%d*/", m.name, m.name, call, path, at.Line)
	}
	for _, offset := range slices.Backward(slices.Sorted(maps.Keys(branches))) {
		source = slices.Insert(source, offset, []byte(branches[offset])...)
	}
	sources[path] = source
	sources[filepath.Join(filepath.Dir(path), "mutant_in_force.go")] = fmt.Appendf(nil,
		"package %s\nimport \"os\"\nvar mutantInForce = os.Getenv(%q)\n", file.Name.Name, switchVariable)
	return faults
}

// functionAround returns the outermost function whose body has the span, if there is one.
func functionAround(file *ast.File, from, to token.Pos) (signature *ast.FuncType, body *ast.BlockStmt) {
	holds := func(b *ast.BlockStmt) bool { return body == nil && b != nil && b.Pos() <= from && to <= b.End() }
	for n := range ast.Preorder(file) {
		if f, ok := n.(*ast.FuncDecl); ok && holds(f.Body) {
			signature, body = f.Type, f.Body
		} else if f, ok := n.(*ast.FuncLit); ok && holds(f.Body) {
			signature, body = f.Type, f.Body
		}
	}
	return signature, body
}

// writeOverlay puts the sources into dir, and returns the file for go's -overlay.
func writeOverlay(dir string, sources map[string][]byte) (string, error) {
	replace := map[string]string{}
	for path, source := range sources {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		if err := os.WriteFile(replace[path], source, 0o600); err != nil {
			return "", err
		}
	}
	overlay := filepath.Join(dir, "overlay.json")
	text, _ := json.Marshal(map[string]map[string]string{"Replace": replace}) // strings always encode
	return overlay, os.WriteFile(overlay, text, 0o600)
}
