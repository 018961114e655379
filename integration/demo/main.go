// Command demo plays one story on a stock node and on a protected one: two
// run-once pods finish, a prune removes their records, and the kubelet restarts.
package main

import (
	"fmt"
	"log"
	"os"
	"text/tabwriter"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// jobs are the story's pods, which have restartPolicy Never.
var jobs = []struct {
	name     string
	exitCode int32
}{{"charge-cards", 0}, {"migrate-db", 3}}

// A stage is where the story is played.
type stage interface {
	// runJobs starts the kubelet, and returns once the jobs have finished.
	runJobs()
	prune()
	// restartKubelet returns once the new kubelet has done all it means to.
	restartKubelet()
	outcome(job string) outcome
	// ledger returns the output of `cri-ledger pods`.
	ledger() string
}

type outcome struct {
	runs     int
	exitCode int32
}

func (o outcome) String() string {
	if o.runs == 1 {
		return fmt.Sprintf("ran once, exit code %d", o.exitCode)
	}
	return fmt.Sprintf("ran %d times, exit code %d", o.runs, o.exitCode)
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	newStage := newRealStage
	if err := node.Supported(); err != nil {
		fmt.Printf("No real node: %v.\nThe real cri-ledger runs, with an in-memory runtime and a stand-in for the kubelet.\n", err)
		newStage = newMemoryStage
	}
	stock, _, err := play(newStage, node.Config{})
	if err != nil {
		return err
	}
	protected, ledger, err := play(newStage, node.Config{Protected: true})
	if err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nPOD\tSTOCK NODE\tWITH CRI-LEDGER")
	for i, job := range jobs {
		fmt.Fprintf(table, "%s\t%s\t%s\n", job.name, stock[i], protected[i])
		if protected[i] != (outcome{1, job.exitCode}) {
			err = fmt.Errorf("%s was not protected", job.name)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Printf("\n$ cri-ledger pods\n%s\n", ledger)
	return err
}

func play(newStage func(node.T, node.Config) stage, config node.Config) (outcomes []outcome, ledger string, err error) {
	err = node.Play(func(t node.T) {
		s := newStage(t, config)
		fmt.Printf("\nOn a %s node:\n", config.Kind())
		fmt.Println("  two pods with restartPolicy Never run to their end")
		s.runJobs()
		fmt.Println("  a prune job removes their dead containers")
		s.prune()
		fmt.Println("  the kubelet restarts")
		s.restartKubelet()
		for _, job := range jobs {
			outcomes = append(outcomes, s.outcome(job.name))
		}
		if config.Protected {
			ledger = s.ledger()
		}
	})
	return outcomes, ledger, err
}
