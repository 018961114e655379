package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const podHelp = `POD is NAMESPACE/NAME, a NAME in the namespace of -n or the context, or 8 or more
characters of a UID. If the API server no longer has it, every node is asked.`

var uidPrefix = regexp.MustCompile(`^[0-9a-f]{8}[0-9a-f-]*$`)

func namespaceFlag(cmd *cli.Command) {
	cmd.Flags = append(cmd.Flags, &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the `NAMESPACE` of a pod that is given by name"})
}

// locate finds the command's POD, and narrows the fleet to its node.
func (f *fleet) locate(c *cli.Context) (*adminpb.InspectPodResponse, error) {
	name, err := f.fullName(c)
	if err != nil {
		return nil, err
	}
	pod := name
	if namespace, bare, named := strings.Cut(name, "/"); named && len(f.nodes) == 0 && f.selector.Empty() {
		// Without the pod, or the right to read it, the nodes' word will do.
		if live, err := f.pod(c.Context, namespace, bare); err == nil && live.Spec.NodeName != "" {
			if f.nodes = []string{live.Spec.NodeName}; live.Annotations[corev1.MirrorPodAnnotationKey] == "" {
				pod = string(live.UID)
			}
		}
	}
	found := replies[adminpb.InspectPodResponse, *adminpb.InspectPodResponse]{}
	if err := f.ask(c.Context, query{args: []string{"inspect", "--output=json", "--ignore-not-found", "--", pod}, take: found.take}); err != nil {
		return nil, err
	}
	var candidates []string
	var node string
	var match *adminpb.InspectPodResponse
	for on, reply := range found.all {
		if reply.GetPod() != nil {
			node, match, candidates = on, reply, append(candidates, reply.GetPod().GetUid()+" on "+on)
		}
	}
	switch gaps := f.gaps(); {
	case len(candidates) > 1:
		return nil, fmt.Errorf("%q fits several pods; give a UID or --node: %s", name, strings.Join(candidates, ", "))
	case match == nil && gaps != nil:
		return nil, fmt.Errorf("no pod %q was found, but %w", name, gaps)
	case match == nil:
		return nil, fmt.Errorf("no pod %q is in the ledger of %s", name, output.Count(len(f.nodes), "node", "nodes"))
	}
	f.nodes, f.unanswered, f.notices = []string{node}, map[string]string{}, map[string][]string{}
	return match, nil
}

// fullName gives a name its namespace, as a bare one could also be the beginning of many UIDs.
func (f *fleet) fullName(c *cli.Context) (string, error) {
	name, namespace := c.Args().First(), c.String("namespace")
	switch {
	case strings.Contains(name, "/") || uidPrefix.MatchString(name):
		return name, nil
	case namespace != "":
		return namespace + "/" + name, nil
	}
	namespace, _, err := f.kubeconfig.Namespace()
	return namespace + "/" + name, err
}
