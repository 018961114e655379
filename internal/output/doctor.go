package output

import (
	"fmt"
	"io"
	"strings"
)

// Diagnosis is what doctor prints as a document.
type Diagnosis struct {
	Faults   int       `json:"faults"`
	Findings []Finding `json:"findings"`
}

// Finding is the result of one check. Its Level is ok, warning or fault.
type Finding struct {
	Level  string `json:"level"`
	Topic  string `json:"topic"`
	Fact   string `json:"fact"`
	Advice string `json:"advice"`
}

// WriteFindings prints each finding, with its advice below it.
func WriteFindings(w io.Writer, answers Answers[Diagnosis]) error {
	var rows [][]string
	for node, diagnosis := range answers {
		for _, f := range diagnosis.Findings {
			rows = append(rows, onNode(node, node, []string{strings.Replace(f.Level, "fault", "FAULT", 1), f.Topic, f.Fact}))
			if f.Advice != "" {
				rows = append(rows, onNode(node, "", []string{"", "", "-> " + f.Advice}))
			}
		}
	}
	return new(Table).Write(w, rows...)
}

// Err returns an error if there is a fault.
func (d Diagnosis) Err() error {
	if d.Faults == 0 {
		return nil
	}
	return fmt.Errorf("found %s", Count(d.Faults, "fault", "faults"))
}
