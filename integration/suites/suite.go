package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A suite leaves its JSON report here in the node.
const reportDir, reportFile = "/var/log", "report.json"

// A suite is one of upstream's Ginkgo suites.
type suite struct {
	name   string
	tools  []programs.Tool
	images []image
	// systemd says whether its node needs one, and vm whether that is a whole machine.
	systemd, vm bool
	// chaos puts the proxy on both sides, and has it killed and reloaded in the trial.
	chaos bool
	// phases make up the whole suite. Each is run both ways, each time on a new node.
	phases []phase
	// skips holds patterns of specs that cannot run, and long of those that run only with a focus.
	skips, long []string
	// minimum is how many specs of the whole suite must pass.
	minimum int
	// prepare starts the runtime and the proxy on a new node, and returns the command that runs
	// a phase. ginkgo holds Ginkgo's flags as NAME=VALUE.
	prepare func(n *node.Node, p phase, ginkgo []string) []string
}

// built returns a tool that is never taken from PATH, where it could be of any
// release: the names of specs and images change with each.
func built(program string, source programs.GoModule) programs.Tool {
	return programs.Tool{
		Name: program + "-" + source.Version, Programs: []string{program},
		Fits: func(string) bool { return false }, Sources: []programs.Source{source},
	}
}

// A phase selects specs.
type phase struct {
	name string
	// focus holds patterns, of which a spec's name must match one. None means all.
	focus []string
	// labels is a Ginkgo label filter.
	labels string
	// procs is how many specs may run at once, in a suite that allows it.
	procs int
	// flags go to the suite's binary.
	flags []string
}

// narrow returns the phase with a new focus, on a handful of specs.
func (p phase) narrow(focus ...string) phase {
	p.focus, p.procs = focus, min(p.procs, 8)
	return p
}

// compare runs the suite both ways, or just the specs that match focus. $PHASES
// names the phases to run, if not all, and $QUICK asks for quick rounds.
func (s suite) compare(focus string) error {
	if os.Getenv("RUNTIME") == "crio" && s.systemd {
		return fmt.Errorf("RUNTIME=crio: %s is set up for containerd only", s.name)
	}
	only := slices.Collect(strings.FieldsSeq(os.Getenv("PHASES")))
	if focus != "" {
		s.long = nil
	}
	if focus != "" || only != nil {
		s.minimum = 1
	}
	// Builds come first, so that no node waits for one.
	var err error
	for _, tool := range s.tools {
		_, missing := tool.Dir()
		err = errors.Join(err, missing)
	}
	if err := errors.Join(err, os.RemoveAll(s.output()), os.MkdirAll(s.output(), 0o755)); err != nil {
		return err
	}

	start := time.Now()
	c := comparison{proxySides, newRound(), newRound()}
	if s.chaos {
		c.sides = chaosSides
	}
	for _, p := range s.phases {
		if only != nil && !slices.Contains(only, p.name) {
			continue
		}
		if focus != "" {
			p = p.narrow(focus)
		}
		err = errors.Join(err, s.comparePhase(p, c))
	}
	c.print(os.Stdout)
	fmt.Printf("%s took %s; its reports are in %s\n", s.name, time.Since(start).Round(time.Second), s.output())
	return errors.Join(err, c.judge(s.minimum))
}

func (s suite) output() string { return filepath.Join("bin", "suites", s.name) }

// comparePhase runs a phase both ways, then its suspects, and adds the results to c.
func (s suite) comparePhase(p phase, c comparison) error {
	runRound := s.runRound
	if os.Getenv("QUICK") != "" {
		runRound = s.runQuickRound
	}
	first, err := runRound(p)
	c.first.add(first)
	suspects := first.suspects()
	// Chaos would meet a spec at other moments the second time, so a pass then would clear nothing.
	if err != nil || len(suspects) == 0 || s.chaos {
		return err
	}
	p.name += "-again"
	second, err := runRound(p.narrow(exactly(suspects)...))
	c.second.add(second)
	return err
}

func (s suite) runRound(p phase) (round, error) {
	control, err := s.runPhase(p, false)
	if len(control) == 0 {
		return newRound(), err
	}
	trial, trialErr := s.runPhase(p, true)
	return round{control, trial}, errors.Join(err, trialErr)
}

// runQuickRound finds the same suspects in half the time: a spec that passes
// in the trial is not run in the control.
func (s suite) runQuickRound(p phase) (round, error) {
	trial, err := s.runPhase(p, true)
	if err != nil {
		return round{trial: trial}, err
	}
	s.skips = slices.Concat(s.skips, exactly(trial.passes()))
	control, err := s.runPhase(p, false)
	return round{control, trial}, err
}

// exactly returns a pattern for each spec, open at the start: Ginkgo puts the suite's title before a name.
func exactly(specs []string) (patterns []string) {
	for _, spec := range specs {
		patterns = append(patterns, regexp.QuoteMeta(spec)+"$")
	}
	return patterns
}

func (s suite) start(t node.T, config node.Config) *node.Node {
	if !s.vm {
		return node.Start(t, config)
	}
	v := node.StartVM(t)
	v.Protected = config.Protected
	return v.Node
}

func (s suite) runPhase(p phase, trial bool) (r results, err error) {
	config := node.Config{Protected: trial || s.chaos, Systemd: s.systemd}
	title, disturbed := p.name+"-"+config.Kind(), trial && s.chaos
	if disturbed {
		title = p.name + "-chaos"
	}
	kept := filepath.Join(s.output(), title)
	ginkgo := []string{"no-color=true", "silence-skips=true", "timeout=2h", "label-filter=" + p.labels}
	for _, pattern := range p.focus {
		ginkgo = append(ginkgo, "focus="+pattern)
	}
	for _, pattern := range slices.Concat(s.skips, s.long) {
		ginkgo = append(ginkgo, "skip="+pattern)
	}

	err = node.Play(func(t node.T) {
		n := s.start(t, config)
		start := time.Now()
		n.Install(s.tools...)
		startRegistry(n, s.name)
		n.WriteFile(node.CNIConfig, cniConfig)
		argv := s.prepare(n, p, ginkgo)
		version, err := n.CRI(n.Socket()).Version(context.Background(), &runtimeapi.VersionRequest{})
		n.Must(err)
		log.Printf("%s: running on %s %s; follow %s.log", title, version.GetRuntimeName(), version.GetRuntimeVersion(), kept)

		output, err := os.Create(kept + ".log")
		n.Must(err)
		defer output.Close()
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = output, output
		n.Must(n.Spawn(cmd))
		ended := make(chan struct{})
		go func() {
			_ = cmd.Wait() // fails if any spec does, and the report says which
			close(ended)
		}()
		if disturbed {
			disturb(t, n, title, ended)
		}
		<-ended

		text := []byte(n.ReadFile(reportDir + "/" + reportFile))
		n.Must(os.WriteFile(kept+".json", text, 0o644))
		if s.chaos {
			n.Must(os.WriteFile(kept+".proxy.log", []byte(serviceLog(n)), 0o644))
		} else if trial {
			n.Must(os.WriteFile(kept+".proxy.log", []byte(n.Log(node.Proxy)), 0o644))
		}
		r, err = parseReport(text)
		n.Must(err)
		log.Printf("%s: %d of %d passed in %s", title, len(r.passes()), len(r), time.Since(start).Round(time.Second))
		if s.chaos {
			n.Must(protects(n))
		} else if trial && !n.Running(node.Proxy) {
			t.Fatalf("the proxy has ended")
		}
	})
	if err != nil {
		err = fmt.Errorf("%s: %w", title, err)
	}
	return r, err
}

// The suites use host ports, which need a second plugin.
const cniConfig = `{"cniVersion": "1.0.0", "name": "test", "plugins": [
	{"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}},
	{"type": "portmap", "capabilities": {"portMappings": true}}
]}`

// patterns returns the lines of a list that are neither empty nor comments.
func patterns(list string) (found []string) {
	for line := range strings.Lines(list) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			found = append(found, line)
		}
	}
	return found
}

func prefixed(prefix string, words []string) (flags []string) {
	for _, word := range words {
		flags = append(flags, prefix+word)
	}
	return flags
}

// runtimeAnswers returns a check that the runtime is up.
func runtimeAnswers(n *node.Node) func() bool {
	return func() bool {
		_, err := n.Direct().ListImages(context.Background(), &runtimeapi.ListImagesRequest{})
		return err == nil
	}
}
