package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

// A partial answer must never pass for a whole one. So each command ends with gaps, and each document has them.

// remark is what one node said, or why it did not answer.
type remark struct {
	Node    string `json:"node"`
	Message string `json:"message"`
}

func (f *fleet) remarks() (unanswered, notices []remark) {
	unanswered, notices = []remark{}, []remark{}
	for _, node := range slices.Sorted(maps.Keys(f.notices)) {
		if why, failed := f.unanswered[node]; failed {
			unanswered = append(unanswered, remark{node, why})
		}
		for _, notice := range f.notices[node] {
			notices = append(notices, remark{node, notice})
		}
	}
	return unanswered, notices
}

// gaps prints the remarks, and returns an error if a node did not answer.
func (f *fleet) gaps() error {
	unanswered, notices := f.remarks()
	f.writeRemarks("on", notices)
	f.writeRemarks("no answer from", unanswered)
	if len(unanswered) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d of %s did not answer", cmdline.ErrPartial, len(unanswered), output.Count(len(f.notices), "node", "nodes"))
}

// writeRemarks prints a line for each message, with all of its nodes.
func (f *fleet) writeRemarks(before string, remarks []remark) {
	nodes := map[string][]string{}
	for _, r := range remarks {
		nodes[r.Message] = append(nodes[r.Message], r.Node)
	}
	for _, message := range slices.Sorted(maps.Keys(nodes)) {
		output.Notice(f.stderr, "%s %s: %s", before, strings.Join(nodes[message], ", "), message)
	}
}

// writeDocument prints the lists, the other fields, and the remarks.
func (f *fleet) writeDocument(format string, others map[string]any, lists ...output.List) error {
	unanswered, notices := f.remarks()
	all := map[string]any{"answered": len(f.nodes) - len(unanswered), "unanswered": unanswered, "notices": notices}
	maps.Copy(all, others)
	return output.WriteLists(f.stdout, format, all, lists...)
}

// writeCoverage ends a table that would otherwise read "none" for a node that was silent.
func (f *fleet) writeCoverage() error {
	return output.WriteLine(f.stdout, "%d of %s answered.", len(f.nodes)-len(f.unanswered), output.Count(len(f.nodes), "node", "nodes"))
}
