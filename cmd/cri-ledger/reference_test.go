package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// referenceRows returns the cells of the table rows that begin with code, by the heading above them.
func referenceRows(t *testing.T) map[string][][]string {
	text, err := os.ReadFile("../../docs/reference.md")
	check.Must(t, err)
	rows, heading := map[string][][]string{}, ""
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			heading = strings.Trim(line, "# \n")
			rows[heading] = nil
		} else if strings.HasPrefix(line, "| `") {
			rows[heading] = append(rows[heading], regexp.MustCompile(` *\| *`).Split(strings.ReplaceAll(line, "`", ""), -1)[1:])
		}
	}
	return rows
}

func TestReferenceHasEveryFlagAndNoOther(t *testing.T) {
	reference := referenceRows(t)
	for _, command := range newApp().VisibleCommands() {
		rows, found := reference[command.Name]
		if !found {
			t.Errorf("no section for %s", command.Name)
		}
		switch names := cmdline.FlagNames(command); {
		case slices.Contains(names, "listen"):
			rows = slices.Concat(reference["Settings"], rows)
		case slices.Contains(names, "endpoint"):
			rows = append(rows, reference["Reaching the proxy"]...)
		}
		documented, actual := map[string]string{}, map[string]string{}
		for _, row := range rows {
			documented[row[0]] = row[1]
		}
		for _, flag := range command.Flags {
			actual["--"+strings.Join(flag.Names(), ", -")] = strings.TrimSuffix(flag.(cli.DocGenerationFlag).GetDefaultText(), "false")
		}
		if diff := cmp.Diff(actual, documented); diff != "" {
			t.Errorf("flags and defaults of %s (-program +reference):\n%s", command.Name, diff)
		}
	}
}

func TestReferenceHasEveryJSONFieldAndNoOther(t *testing.T) {
	reference := referenceRows(t)
	for _, message := range []proto.Message{&adminpb.Pod{}, &adminpb.Terminating{}, &adminpb.InspectPodResponse{}, &adminpb.Record{}, &adminpb.Event{}, &adminpb.Call{}, &adminpb.Incident{}} {
		descriptor := message.ProtoReflect().Descriptor()
		var documented, actual []string
		for _, row := range reference[string(descriptor.Name())] {
			documented = append(documented, strings.Split(row[0], ", ")...)
		}
		for i := range descriptor.Fields().Len() {
			actual = append(actual, descriptor.Fields().Get(i).JSONName())
		}
		slices.Sort(documented)
		slices.Sort(actual)
		if diff := cmp.Diff(actual, documented); diff != "" {
			t.Errorf("fields of %s (-program +reference):\n%s", descriptor.Name(), diff)
		}
	}
}
