package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/values"
)

// fleet is the nodes that one command is about.
type fleet struct {
	cluster
	stdout, stderr io.Writer

	// These are as the flags have them, until find has run.
	nodes     []string
	selector  labels.Selector
	namespace string
	parallel  int
	timeout   time.Duration

	// agents has the name of the DaemonSet's pod on each node where one runs.
	agents map[string]string
	// unanswered has the reason for each node that failed, and notices what the others said besides their answers.
	unanswered map[string]string
	notices    map[string][]string
	// jobs has the status of each Job that was read, by namespace and name.
	jobs map[[2]string]string
}

// withFleet gives a command the flags that choose a cluster and its nodes, and an action that asks those.
func withFleet(cmd *cli.Command, action func(*cli.Context, *fleet) error) *cli.Command {
	f := &fleet{agents: map[string]string{}, unanswered: map[string]string{}, notices: map[string][]string{}, jobs: map[[2]string]string{}}
	f.kubeconfig = kubectlFlags(cmd)
	cmd.Flags = append(cmd.Flags,
		&cli.StringSliceFlag{Name: "node", Usage: "ask only the node `NAME`, or several with commas"},
		&cli.StringFlag{Name: "ledger-namespace", Usage: "look for the DaemonSet's pods only in `NAMESPACE`", Destination: &f.namespace},
		&cli.BoolFlag{Name: "all-namespaces", Aliases: []string{"A"}, Hidden: true}) // lists cover them anyway
	cmdline.ParsedFlag(cmd, &f.selector, func(text string) (labels.Selector, error) { return labels.Parse(text) }, "selector,l", "", "ask only the nodes with these `LABELS`")
	cmdline.ParsedFlag(cmd, &f.timeout, positive(values.Duration), "request-timeout", "30s", "give each node `DURATION` to answer")
	cmdline.ParsedFlag(cmd, &f.parallel, positive(strconv.Atoi), "parallel", "64", "ask `N` nodes at once")
	cmd.Action = func(c *cli.Context) error {
		f.stdout, f.stderr, f.nodes = c.App.Writer, c.App.ErrWriter, slices.Compact(slices.Sorted(slices.Values(c.StringSlice("node"))))
		if len(f.nodes) > 0 && !f.selector.Empty() {
			return errors.New("--node and --selector cannot be used together")
		}
		if err := f.connect(f.timeout); err != nil {
			return err
		}
		return action(c, f)
	}
	return cmd
}

func positive[T int | time.Duration](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		if err == nil && value <= 0 {
			err = fmt.Errorf("%q is not above zero", text)
		}
		return value, err
	}
}

// find lists the nodes, and their agents. A node without one is still among them, so that its silence shows.
func (f *fleet) find(ctx context.Context) error {
	if len(f.nodes) == 0 {
		if err := f.eachNode(ctx, f.selector.String(), func(name string) { f.nodes = append(f.nodes, name) }); err != nil {
			return fmt.Errorf("cannot list the nodes: %w", err)
		}
		if slices.Sort(f.nodes); len(f.nodes) == 0 {
			return fmt.Errorf("no node has the labels %q", f.selector)
		}
	}
	options, namespaces := metav1.ListOptions{LabelSelector: agentLabel}, map[string]bool{}
	if len(f.nodes) == 1 {
		options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", f.nodes[0]).String()
	}
	err := f.eachPod(ctx, f.namespace, options, func(pod *corev1.Pod) {
		if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == agentContainer }) {
			return
		}
		namespaces[pod.Namespace] = true
		// In a rolling update a node may have two.
		if node := pod.Spec.NodeName; pod.Status.Phase == corev1.PodRunning && (f.agents[node] == "" || pod.DeletionTimestamp == nil) {
			f.agents[node] = pod.Name
		}
	})
	switch found := slices.Sorted(maps.Keys(namespaces)); {
	case err != nil:
		return fmt.Errorf("cannot list the DaemonSet's pods: %w", err)
	case len(found) > 1: // whoever can make a pod can give it the label, and must not get to answer for a node
		return fmt.Errorf("pods with the label %s are in several namespaces; choose with --ledger-namespace: %s", agentLabel, strings.Join(found, ", "))
	case len(found) == 1:
		f.namespace = found[0]
	case len(f.nodes) > 1:
		return fmt.Errorf("no pod has the label %s and a container named %s; install or upgrade cri-ledger's DaemonSet", agentLabel, agentContainer)
	}
	return nil
}
