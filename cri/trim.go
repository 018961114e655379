package cri

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// largeStatus is twice a usual one. Of a larger one, only what the kubelet reads is kept.
	largeStatus = 8 << 10
	// maxText bounds a message, and each label or annotation that is kept of a large status.
	maxText = 2 << 10
)

// Kept statuses are encoded the same way each time, so that reading one again
// is no change to write.
var stable = proto.MarshalOptions{Deterministic: true}

func keptSandbox(s *runtimeapi.PodSandboxStatus) []byte {
	s.Network = nil // its address may be another pod's by the time that it is shown
	if maps.DeleteFunc(s.Annotations, secret); proto.Size(s) > largeStatus {
		maps.DeleteFunc(s.Annotations, unread)
		maps.DeleteFunc(s.Labels, unread)
	}
	kept, _ := stable.Marshal(s) // what was decoded encodes
	return kept
}

func keptContainer(s *runtimeapi.ContainerStatus) []byte {
	maps.DeleteFunc(s.Annotations, secret)
	maps.DeleteFunc(s.GetImage().GetAnnotations(), secret)
	if s.Message = WithoutArguments(s.GetMessage()); len(s.GetMessage()) > maxText {
		s.Message = strings.ToValidUTF8(s.GetMessage()[:maxText], "")
	}
	if proto.Size(s) > largeStatus {
		maps.DeleteFunc(s.Annotations, unread)
		maps.DeleteFunc(s.Labels, unread)
		clear(s.GetImage().GetAnnotations())
		// The kubelet finds the termination message by its mount.
		s.Mounts = slices.DeleteFunc(s.Mounts, func(m *runtimeapi.Mount) bool {
			return m.GetContainerPath() != s.GetAnnotations()["io.kubernetes.container.terminationMessagePath"]
		})
	}
	kept, _ := stable.Marshal(s) // what was decoded encodes
	return kept
}

var kubeletKey = regexp.MustCompile(`^(io\.kubernetes\.pod\.(name|namespace|uid|deletionGracePeriod|terminationGracePeriod)|` +
	`io\.kubernetes\.container\.(name|hash|restartCount|terminationMessagePath|terminationMessagePolicy)|kubernetes\.io/config\.(source|seen|hash))$`)

func unread(key, value string) bool { return !kubeletKey.MatchString(key) || len(value) > maxText }

var quotesSpec = regexp.MustCompile(`"(env|command|args)\\*"\s*:`)

// secret reports whether an annotation may hold a command or an environment.
// Deployment tools copy the whole spec into one, each under its own key.
func secret(key, value string) bool {
	return key == "io.kubernetes.container.preStopHandler" ||
		key == "kubectl.kubernetes.io/last-applied-configuration" ||
		quotesSpec.MatchString(value)
}

var (
	// runc and crun quote the program that they could not start. A whole command line may have been given as that.
	quotesProgram  = regexp.MustCompile("(?s)exec: \"((?:[^\"\\\\]|\\\\.)*)\"|executable file `([^`]*)`")
	quotesVariable = regexp.MustCompile(`(?is)(environment variable|\bsetenv\b).*`)
)

// WithoutArguments cuts a program's arguments and any variable out of the message of a failed start.
func WithoutArguments(message string) string {
	if found := quotesProgram.FindStringSubmatch(message); found != nil {
		quoted := found[1] + found[2]
		plain, _ := strconv.Unquote(`"` + quoted + `"`) // runc repeats it so
		if end := strings.IndexAny(quoted, ` \`); end >= 0 {
			message = strings.NewReplacer(quoted, quoted[:end]+" …", cmp.Or(plain, quoted), quoted[:end]+" …").Replace(message)
		}
	}
	return quotesVariable.ReplaceAllString(message, "$1 …")
}
