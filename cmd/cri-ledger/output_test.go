package main

import (
	"strings"
	"testing"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/cri-ledger/cri-ledger/internal/check"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	const odd = "é\x1b[2J\r\nforged\t\x7f\u009b\u202e"
	proxy := newProxy(t, &adminpb.Pod{
		Uid: odd, Namespace: odd, Name: odd, Phase: odd, Reason: odd, ReasonCode: odd, Source: odd, Origin: odd, Held: []string{odd}, Holds: []*adminpb.Hold{{Subject: odd, Detail: odd}}, Left: []string{odd},
	})
	proxy.change(func() {
		records := []*adminpb.Record{{Id: odd, Name: odd, State: odd, Reason: odd}}
		proxy.detail = &adminpb.InspectPodResponse{
			CgroupParent: odd, Sandboxes: records, Containers: records, History: []*adminpb.Event{{Kind: odd, Detail: odd}},
		}
	})
	for _, args := range [][]string{
		{"pods"}, {"pods", "-q"}, {"pods", "-owide"}, {"pods", "-ojson"}, {"pods", "-oyaml"},
		{"inspect", odd}, {"inspect", odd, "-ojson"}, {"inspect", odd, "-oyaml"}, {"inspect", odd + "?"},
		{"forget", odd}, {"seal", odd}, {"wait", odd, "--timeout=0"},
	} {
		c := start(t, args...)
		c.exit()
		text := c.stdout.String() + c.stderr.String()
		check.Contains(t, text, "é")
		if strings.Contains(text, "\nforged") || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q printed %q", args, text)
		}
	}
	same(t, succeeds(t, "__complete", "inspect", ""), "")

	var list adminpb.ListPodsResponse
	check.Must(t, protojson.Unmarshal([]byte(succeeds(t, "pods", "-ojson")), &list))
	same(t, list.GetPods()[0].GetName(), odd)
}
