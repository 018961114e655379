package main

import (
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Each script hands __complete the words up to the cursor, and offers files if that prints nothing.
var scripts = map[string]string{
	// COMP_WORDS is split at each : and = too, and bash replaces only what follows the last of those.
	"bash": `__start_cri-ledger() {
	local words line=${COMP_LINE:0:COMP_POINT}
	read -ra words <<<"$line"
	[[ $line != *' ' ]] || words+=('')
	mapfile -t COMPREPLY < <("${words[0]}" __complete "${words[@]:1}" 2>/dev/null)
	COMPREPLY=("${COMPREPLY[@]#*=}")
}
complete -o default -F __start_cri-ledger cri-ledger
`,
	"zsh": `#compdef cri-ledger
_cri-ledger() {
	local -a offered=(${(f)"$("$words[1]" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#offered )); then compadd -a offered; else _files; fi
}
if [[ $funcstack[1] == _cri-ledger ]]; then _cri-ledger; else compdef _cri-ledger cri-ledger; fi
`,
	"fish": `function __cri_ledger_complete
	set -l words (commandline -opc)
	set -l word (commandline -ct)
	set -l program $words[1]
	set -e words[1]
	set -l offered ($program __complete $words "$word" 2>/dev/null)
	if set -q offered[1]; string join \n -- $offered; else; __fish_complete_path "$word"; end
end
complete -c cri-ledger -f -a '(__cri_ledger_complete)'
`,
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", ArgsUsage: "bash|zsh|fish",
		Usage:       "print a shell's completion script",
		Description: "It completes commands, flags and pods. The packages install it." + cmdline.Examples("source <(cri-ledger completion bash)"),
		Action: func(c *cli.Context) error {
			script, known := scripts[strings.Join(c.Args().Slice(), " ")]
			if !known {
				return errors.New("completion takes one of bash, zsh, fish")
			}
			_, err := io.WriteString(c.App.Writer, script)
			return err
		},
	}
}

func completeCommand() *cli.Command {
	return &cli.Command{
		Name: "__complete", Hidden: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error {
			if !c.Args().Present() {
				return nil
			}
			before, word := c.Args().Slice()[:c.NArg()-1], c.Args().Get(c.NArg()-1)
			for _, offer := range offers(c, cmdline.ReadLine(c.App, before), word) {
				if strings.HasPrefix(offer, word) {
					_ = output.WriteLine(c.App.Writer, "%s", offer) // the shell has left
				}
			}
			return nil
		},
	}
}

// offers returns what may follow a line. word is the beginning of that.
func offers(c *cli.Context, l cmdline.Line, word string) (all []string) {
	prefixed := func(prefix string, words []string) []string {
		for _, w := range words {
			all = append(all, prefix+w)
		}
		return all
	}
	switch flag, _, hasValue := strings.Cut(word, "="); {
	case l.Unfinished != "":
		return cmdline.Choices[l.Unfinished]
	case l.Command == nil && l.Operands != nil:
		return nil
	case l.Command == nil || l.Command.Name == "help":
		return slices.Sorted(slices.Values(cmdline.CommandNames(c.App)))
	case hasValue:
		return prefixed(flag+"=", cmdline.Choices[strings.TrimLeft(flag, "-")])
	case strings.HasPrefix(word, "-"):
		return prefixed("--", slices.Sorted(slices.Values(cmdline.FlagNames(l.Command))))
	case strings.Contains(l.Command.ArgsUsage, "POD"):
		return podOffers(c.Context, l, strings.Contains(word, "/"))
	case l.Command.Name == "completion":
		return strings.Split(l.Command.ArgsUsage, "|")
	}
	return nil
}

// shellSafe is what may be put on a command line without quotes.
var shellSafe = regexp.MustCompile(`^\w[\w./-]*$`)

func podOffers(ctx context.Context, l cmdline.Line, withNamespace bool) (names []string) {
	cl := &client{given: config.Given{}, stderr: io.Discard}
	for _, flag := range l.Flags {
		name, value, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		cl.given[name] = value
	}
	if cl.locate() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	list, _ := cl.ListPods(ctx, &adminpb.ListPodsRequest{}) // without the proxy there is nothing to offer
	for _, pod := range list.GetPods() {
		name := pod.GetName()
		if withNamespace {
			name = output.PodName(pod)
		}
		if shellSafe.MatchString(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
