package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A state is how a spec ended, in Ginkgo's words.
type state string

const (
	passed  state = "passed"
	skipped state = "skipped"
)

// results holds the state of each spec that ran to a verdict, by its full name.
type results map[string]state

// of returns a spec's state.
func (r results) of(spec string) state {
	if s, ok := r[spec]; ok {
		return s
	}
	return skipped
}

func (r results) passes() (specs []string) {
	for spec, s := range r {
		if s == passed {
			specs = append(specs, spec)
		}
	}
	return specs
}

// parseReport reads Ginkgo's JSON report. A suite that could not be set up or
// was cut short is an error, as it would otherwise look like one with fewer specs.
func parseReport(text []byte) (results, error) {
	var suites []struct {
		SpecialSuiteFailureReasons []string
		SpecReports                []struct {
			ContainerHierarchyTexts []string
			LeafNodeType            string
			LeafNodeText            string
			State                   state
			Failure                 struct{ Message string }
		}
	}
	if err := json.Unmarshal(text, &suites); err != nil {
		return nil, fmt.Errorf("read the report: %w", err)
	}
	if len(suites) == 0 {
		return nil, errors.New("the suite did not start")
	}
	r := results{}
	var faults []error
	for _, suite := range suites {
		for _, reason := range suite.SpecialSuiteFailureReasons {
			faults = append(faults, errors.New(reason))
		}
		for _, spec := range suite.SpecReports {
			texts := slices.DeleteFunc(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), func(s string) bool { return s == "" })
			name := strings.Join(texts, " ")
			switch {
			case spec.State == skipped || spec.State == "pending":
			case spec.LeafNodeType != "It":
				if spec.State != passed {
					faults = append(faults, fmt.Errorf("%s %s: %s", spec.LeafNodeType, spec.State, spec.Failure.Message))
				}
			case r[name] == "" || r[name] == passed: // specs that share a name pass only together
				r[name] = spec.State
			}
		}
	}
	return r, errors.Join(faults...)
}
