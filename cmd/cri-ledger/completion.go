package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// completeName is the hidden command that the scripts call with the words up
// to the cursor. cli's own completion is not used: given the word "--", it
// runs the command that it should complete.
const completeName = "__complete"

var shells = []string{"bash", "zsh", "fish"}

var scripts = map[string]string{
	"bash": `_cri_ledger() {
  mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _cri_ledger cri-ledger
`,
	"zsh": `#compdef cri-ledger
_cri-ledger() {
  compadd -- ${(f)"$(cri-ledger __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"} || _files
}
if [[ $funcstack[1] == _cri-ledger ]]; then _cri-ledger; else compdef _cri-ledger cri-ledger; fi
`,
	"fish": `function __cri_ledger
    set -l word (commandline -ct)
    cri-ledger __complete (commandline -opc)[2..] "$word" 2>/dev/null
end
complete -c cri-ledger -f -a '(__cri_ledger)'
`,
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:        "completion",
		Usage:       "print a shell's completion script",
		ArgsUsage:   strings.Join(shells, "|"),
		Description: describe("It completes commands, flags and pods. The packages install it.", "source <(cri-ledger completion bash)"),
		Action: func(c *cli.Context) error {
			script, ok := scripts[c.Args().First()]
			if !ok || c.NArg() != 1 {
				return errors.New("completion takes one of " + strings.Join(shells, ", "))
			}
			_, err := io.WriteString(c.App.Writer, script)
			return err
		},
	}
}

func completeCommand() *cli.Command {
	return &cli.Command{
		Name: completeName, Hidden: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			words := c.Args().Slice()
			if len(words) == 0 {
				return nil
			}
			before, word := words[:len(words)-1], words[len(words)-1]
			for _, candidate := range candidates(c, before, word) {
				if strings.HasPrefix(candidate, word) {
					if _, err := fmt.Fprintln(c.App.Writer, candidate); err != nil {
						return err
					}
				}
			}
			return nil
		},
	}
}

func candidates(c *cli.Context, before []string, word string) []string {
	if len(before) == 0 {
		return commandNames(c.App)
	}
	command, last := c.App.Command(before[0]), before[len(before)-1]
	switch {
	case command == nil:
		return nil
	case takesValue(c.App, last):
		return map[string][]string{
			"o": formats, "output": formats, "phase": phases,
			"for":  {string(reclaimed), string(terminal)},
			"mode": {config.Enforce, config.Observe},
		}[strings.TrimLeft(last, "-")]
	case strings.HasPrefix(word, "-"):
		var flags []string
		for _, name := range flagNames(command) {
			flags = append(flags, "--"+name)
		}
		return flags
	case command.Name == "completion":
		return shells
	case strings.HasPrefix(command.ArgsUsage, "POD"):
		return podCandidates(c, strings.Contains(word, "/"))
	}
	return nil
}

// shellSafe is what may be put on a command line without quotes.
var shellSafe = regexp.MustCompile(`^\w[\w./-]*$`)

// podCandidates asks the proxy that the config file and the environment name.
func podCandidates(c *cli.Context, qualified bool) (names []string) {
	cl, err := newClient(c)
	if err != nil {
		return nil
	}
	defer cl.conn.Close()
	ctx, cancel := context.WithTimeout(c.Context, time.Second)
	defer cancel()
	list, _ := cl.ListPods(ctx, &adminpb.ListPodsRequest{}) // without the proxy there is nothing to offer
	for _, pod := range list.GetPods() {
		name := pod.GetName()
		if qualified {
			name = podName(pod)
		}
		if shellSafe.MatchString(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
