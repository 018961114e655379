package enable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// A boot script may write the kubelet's files anew, and its operator goes on editing them. So
// a drop-in has the kubelet pointed at the proxy before each start, from its files as they then are.

const environmentFile = "/run/cri-ledger/kubelet.env"

// systemd reads the environment files anew for each command. So the second sees the
// operator's own variables, and if it fails, the kubelet goes straight to its runtime.
const dropIn = `# Points the kubelet at the proxy before each start. To undo that: cri-ledger disable
[Service]
ExecStartPre=-/bin/rm -f ` + environmentFile + `
ExecStartPre=-%s
EnvironmentFile=-` + environmentFile + `
# By this line, doctor and the packages know that a stopped kubelet needs the proxy.
X-Proxy=%s
`

// Their own option container-runtime-endpoint would turn their containerd off.
const rancherFile = `# Points the kubelet at the proxy. To undo that: cri-ledger disable
kubelet-arg+:
  - %q
`

// ownText returns that of the file which enable adds.
func (n Node) ownText(s kubeletService, cfg config.Config) (string, error) {
	if s.rancher != nil {
		endpoint, err := n.proxyEndpoint(cfg)
		return fmt.Sprintf(rancherFile, endpointFlag+"="+endpoint), err
	}
	program, err := os.Executable()
	words := []string{program, "__point", "--config=" + n.ConfigFile}
	for i, word := range words {
		if strings.ContainsAny(word, " \t\n\"'\\%$") {
			words[i] = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "%", "%%", "$", "$$").Replace(word) + `"`
		}
	}
	return fmt.Sprintf(dropIn, strings.Join(words, " "), cfg.Listen), err
}

// Point is the drop-in's command, which has the kubelet's variables and working directory.
// It has the proxy's settings follow the kubelet's, and points the kubelet at the proxy.
func (n Node) Point(ctx context.Context) error {
	u, err := showUnit(ctx, kubeletUnit)
	if err != nil {
		return err
	}
	words, err := u.execStart(ctx)
	if err != nil || len(words) == 0 {
		return err
	}
	k := settingsOf(expandWords(words, os.Getenv))
	// Bad settings are no reason to bypass the proxy, which goes on with its last good ones.
	settings, cfg, badSettings := n.planSettings(k, Choices{unasked: true}, true)
	if badSettings != nil {
		cfg, _ = config.Load(config.Given{"config": n.ConfigFile})
	}
	if err := systemctl(ctx, "start", socketUnit); err != nil {
		return err
	}
	pointErr := n.point(ctx, u, words, k, cfg)
	if badSettings != nil {
		return errors.Join(badSettings, pointErr)
	}
	found, foundErr := n.planFound(k, cfg)
	steps := append(changeSteps(settings), found...)
	if len(settings) > 0 {
		steps = append(steps, step{do: command("try-reload-or-restart", proxyUnit)})
	}
	_, err = n.take(ctx, steps)
	return errors.Join(pointErr, foundErr, err)
}

// settingsOf returns those of the kubelet that a command starts. If a script of the node's does that, or a file cannot be read, only a flag is known.
func settingsOf(args []string) *kubelet.Settings {
	isKubelet := func(arg string) bool {
		_, err := exec.LookPath(arg)
		return filepath.Base(arg) == "kubelet" && err == nil
	}
	if i := slices.IndexFunc(args, isKubelet); i >= 0 {
		cwd, _ := os.Getwd()
		if k := kubelet.ReadSettings(cwd, args[i:]); k.Err == nil {
			return k
		}
	}
	return &kubelet.Settings{Args: args, Endpoint: strings.TrimPrefix(kubelet.Flag(args, endpointFlag, ""), "unix://")}
}

func (n Node) point(ctx context.Context, u unit, words []string, k *kubelet.Settings, cfg config.Config) error {
	endpoint, err := n.proxyEndpoint(cfg)
	if err != nil {
		return err
	}
	if name := flagsVariable(words); name != "" {
		value := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(os.Getenv(name) + " --" + endpointFlag + "=" + endpoint)
		return replaceFile(environmentFile, []byte(name+`="`+value+"\"\n"), 0o600)
	}
	steps, err := n.planEdits(u, k, endpoint)
	if len(steps) > 0 && err == nil {
		_, err = n.take(ctx, append(steps, step{do: reloadUnits}))
	}
	return err
}

var (
	// systemd splits the value of a variable that is a word of its own, and takes that of one in braces as it is.
	wholeVariable  = regexp.MustCompile(`^\$(\w+)$`)
	bracedVariable = regexp.MustCompile(`\$\{\w+\}`)
	quotedWord     = regexp.MustCompile(`(?:[^\s"']|"[^"]*"|'[^']*')+`)
	quotedPart     = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
)

// expandWords returns the arguments that systemd makes of a command's words.
func expandWords(words []string, getenv func(string) string) (args []string) {
	for _, word := range words {
		if !wholeVariable.MatchString(word) {
			args = append(args, bracedVariable.ReplaceAllStringFunc(word, func(v string) string { return getenv(v[2 : len(v)-1]) }))
			continue
		}
		for _, arg := range quotedWord.FindAllString(getenv(word[1:]), -1) {
			args = append(args, quotedPart.ReplaceAllString(arg, "$1$2"))
		}
	}
	return args
}

// flagsVariable returns the variable at whose end a flag for the endpoint would outrank every other, or "".
func flagsVariable(words []string) string {
	for i, word := range slices.Backward(words) {
		if wholeVariable.MatchString(word) && kubelet.Flag(words[i:], endpointFlag, "") == "" {
			return word[1:]
		}
	}
	return ""
}

// planEdits is for a unit with no such variable. It edits the file in which the kubelet's endpoint counts.
func (n Node) planEdits(u unit, k *kubelet.Settings, endpoint string) ([]step, error) {
	if kubelet.Flag(k.Args, endpointFlag, "") == "" && k.EndpointFile != "" {
		edits, err := edit(k.EndpointFile, func(text string) (string, error) { return withKey(text, endpoint) })
		if err != nil {
			return nil, err
		}
		return n.withBackup(edits)
	}
	var edits []change
	found := false
	for _, file := range slices.DeleteFunc(u.files(), func(file string) bool { return file == environmentFile }) {
		more, err := edit(file, func(text string) (string, error) {
			text, has := withFlag(text, endpoint)
			found = found || has
			return text, nil
		})
		if edits = append(edits, more...); err != nil {
			return nil, err
		}
	}
	if !found {
		return nil, &UnknownSetupError{Why: "neither " + kubeletUnit + " nor a config file sets the kubelet's endpoint"}
	}
	return n.withBackup(edits)
}
