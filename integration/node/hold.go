package node

import (
	"os"
	"path/filepath"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A Step is a part of a pod's start or stop, at which the runtime can be held.
type Step string

// RuncCreate is within StartContainer on containerd, and within CreateContainer on CRI-O.
// At RuncStarted the container runs, and the runtime has yet to hear of that.
const (
	Network     Step = "network"
	RuncCreate  Step = "create"
	RuncStart   Step = "start"
	RuncStarted Step = "started"
	RuncKill    Step = "kill"
)

const holds = "/run/holds"

const holdFunction = `#!/bin/sh
hold() {
	[ -e ` + holds + `/$1 ] || return 0
	: >` + holds + `/$1.reached
	while [ -e ` + holds + `/$1 ]; do sleep 0.1; done
}
`

// Only runc create is given the bundle, in which each runtime has an annotation with the container's name.
const holdingRunc = holdFunction + `for id; do
	case $previous in --bundle) bundle=$id ;; esac
	previous=$id
done
case " $* " in
*" create "*)
	name=$(sed -n 's/.*container[-.]name": *"\([^"]*\)".*/\1/p' "$bundle/config.json")
	echo "$name" >` + holds + `/names/$id
	hold "create-$name"
	;;
*" start "*)
	read -r name <` + holds + `/names/$id
	hold "start-$name"
	if [ -e "` + holds + `/started-$name" ]; then
		` + holds + `/bin/runc "$@" && hold "started-$name"
		exit
	fi
	;;
*" kill "*)
	for id; do
		[ ! -f "` + holds + `/names/$id" ] || hold "kill-$(cat "` + holds + `/names/$id")"
	done
	;;
esac
exec ` + holds + `/bin/runc "$@"
`

const holdingBridge = holdFunction + `name=${CNI_ARGS#*K8S_POD_NAME=}
[ "$CNI_COMMAND" != ADD ] || hold "network-${name%%;*}"
exec ` + holds + `/bin/bridge
`

// EnableHolds wraps runc and the network's plugin, for Hold. It must come after StartRuntime, and lasts until a reboot.
func (n *Node) EnableHolds() {
	n.t.Helper()
	if n.Exists(holds) {
		return
	}
	plugins, err := programs.CNI.Dir()
	n.Must(err)
	bridge := filepath.Join(plugins, "bridge")
	n.Run("mkdir", "-p", holds+"/bin", holds+"/names")
	n.Run("cp", "--no-dereference", Bin+"/"+runcName, holds+"/bin")
	n.WriteProgram(Bin+"/"+runcName, holdingRunc)
	n.Run("cp", bridge, holds+"/bin")
	n.WriteProgram(holds+"/bridge", holdingBridge)
	n.Run("mount", "--bind", holds+"/bridge", bridge)
}

// A Hold keeps the runtime waiting in the middle of a call.
type Hold struct {
	n    *Node
	file string
}

// Hold has a step wait until Release. The name is the pod's for Network, and else the container's.
func (n *Node) Hold(step Step, name string) Hold {
	n.t.Helper()
	h := Hold{n, holds + "/" + string(step) + "-" + name}
	n.WriteFile(h.file, "")
	return h
}

// Reached reports whether the runtime has come to the step.
func (h Hold) Reached() bool { return h.n.Exists(h.file + ".reached") }

// Await waits for that.
func (h Hold) Await() {
	h.n.t.Helper()
	h.n.Await("the runtime to reach "+filepath.Base(h.file), h.Reached)
}

// Rearm has Await wait for the next time that the runtime comes to the step.
func (h Hold) Rearm() {
	h.n.t.Helper()
	h.n.Must(os.RemoveAll(h.n.Path(h.file + ".reached")))
}

// Release lets the step go on, now and from now on.
func (h Hold) Release() {
	h.n.t.Helper()
	h.n.Must(os.RemoveAll(h.n.Path(h.file)))
}
