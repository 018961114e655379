package shim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/volumes"
	"github.com/cri-ledger/cri-ledger/state"
)

// holdings is what a pod keeps by a rule, as opposed to by a failure.
type holdings struct{ held, left []string }

// reclaim takes an inactive pod through the steps that it has left. Each is
// repeatable, so progress need not reach the disk before the next begins.
func (s *Server) reclaim(ctx context.Context, task *state.Pod) {
	if s.cfg.Observe {
		s.observe(ctx, task)
		return
	}
	// The kubelet may have mounted a volume again since the last try.
	for step := min(task.Progress.Next, state.TearDownVolumes); step < state.Reclaimed; step++ {
		var h holdings
		err := s.refreshPod(ctx, task.UID)
		p := s.stillInactive(task)
		if p == nil {
			return
		}
		if err != nil {
			err = fmt.Errorf("the runtime must confirm that nothing runs: %w", err)
		} else {
			h, err = s.step(ctx, step, p)
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return // shutting down
		}
		next := step + 1
		if err != nil {
			h.held = append(h.held, step.String()+": "+strings.ReplaceAll(err.Error(), "\n", "; "))
			s.metrics.reclaimFailed(step)
			if !slices.Equal(h.held, task.Progress.Held) {
				s.log.Warn("cannot reclaim yet", zap.Stringer("pod", p), zap.String("uid", p.UID), zap.Stringer("step", step), zap.Error(err))
			}
		}
		if len(h.held) > 0 {
			next = step
		}
		s.update(task.UID, func(p *state.Pod) {
			if p.SameTask(task) && (len(h.held) > 0 || next > p.Progress.Next) {
				p.Advance(next, h.held, h.left)
			}
		})
		if next == step {
			return
		}
	}
}

// stillInactive returns the pod, after a look at its directory and sources,
// unless something has happened to it since the task began.
func (s *Server) stillInactive(task *state.Pod) *state.Pod {
	p := s.ledger.Pod(task.UID)
	if p != nil {
		dirs := s.openDirs()
		defer dirs.Close()
		p = s.resurvey(p, dirs)
	}
	if p == nil || !p.SameTask(task) {
		return nil
	}
	return p
}

func (s *Server) step(ctx context.Context, step state.Step, p *state.Pod) (holdings, error) {
	switch step {
	case state.StopSandboxes:
		return holdings{}, s.eachPresent(ctx, p, state.Sandbox, s.stop, s.runtime.Stop)
	case state.RemoveRecords:
		if !p.LosesRecords() {
			return holdings{}, s.removeRemnants(ctx, p)
		}
		// A sandbox's remnant shows whole only after its removal. A container's
		// makes the removal fail, which the next try makes up for.
		return holdings{}, errors.Join(
			s.eachPresent(ctx, p, state.Sandbox, s.remove, s.runtime.Remove),
			s.eachPresent(ctx, p, state.Container, s.remove, s.runtime.Remove),
			s.removeRemnants(ctx, p))
	case state.TearDownVolumes:
		return holdings{}, s.tearDownVolumes(p)
	default:
		return s.removeCgroup(ctx, p)
	}
}

// eachPresent stops or removes those of the pod's records that the runtime still has.
func (s *Server) eachPresent(ctx context.Context, task *state.Pod, kind state.Kind, do teardown,
	call func(context.Context, state.Kind, string) error,
) error {
	var errs []error
	for r := range task.All {
		p, r := s.ledger.Record(kind, r.ID)
		if r == nil || r.Lost || !p.SameTask(task) {
			continue
		}
		errs = append(errs, do(ctx, p, r, state.Other, func() error {
			if err := call(ctx, kind, r.ID); err != nil && !cri.IsNotFound(err) {
				return fmt.Errorf("%s: %w", r, err)
			}
			return nil
		}))
	}
	return errors.Join(errs...)
}

// whyVolumesStay is empty if the proxy may tear the pod's volumes down.
func (s *Server) whyVolumesStay(p *state.Pod) string {
	switch {
	case p.KubeletKeeps():
		return kubeletKeeps
	case s.cfg.KeepTerminatedPodVolumes && !p.Gone():
		return "kept by --keep-terminated-pod-volumes"
	}
	return ""
}

const kubeletKeeps = "a static pod's is the kubelet's until the pod is gone"

func (s *Server) tearDownVolumes(p *state.Pod) error {
	if !p.Owned() || s.whyVolumesStay(p) != "" {
		return nil
	}
	// A runtime that lost a running container may have lost only its record.
	if p.Has((*state.Record).Cut) {
		tree, paths, err := s.podCgroups(p)
		if err != nil {
			return err
		}
		for _, path := range paths {
			if busy, err := tree.Busy(path); busy || err != nil {
				return errors.Join(err, fmt.Errorf("a process may still run in cgroup %s", path))
			}
		}
	}
	return volumes.TearDown(s.cfg.KubeletRoot, p.UID, func() bool { return s.stillInactive(p) != nil })
}

// remainingVolumes accounts for every volume that the pod still has.
func (s *Server) remainingVolumes(p *state.Pod, why string) (h holdings, mounted bool, err error) {
	if !p.Owned() {
		return h, false, nil
	}
	if err := s.rootFault.get(); err != nil {
		return h, false, fmt.Errorf("cannot tell whether a volume is mounted: %w", err)
	}
	all, err := volumes.List(s.cfg.KubeletRoot, p.UID)
	for _, v := range all {
		mounted = mounted || v.Mounted
		if v.Ours {
			h.held = append(h.held, v.String()+": "+why)
			continue
		}
		if h.left = append(h.left, v.String()); v.Mounted {
			h.held = append(h.held, v.String()+": only the kubelet can unmount it")
		}
	}
	return h, mounted, err
}

// podCgroups returns the cgroups that are named for the pod. One that was
// adopted has to be searched for: only RunPodSandbox tells the parent.
func (s *Server) podCgroups(p *state.Pod) (tree *cgroups.Tree, paths []string, err error) {
	path, named := cgroups.Path(p.Cgroup)
	if named = named && cgroups.NamedFor(path, p.UID); p.Cgroup != "" && !named {
		return nil, nil, nil
	}
	if tree, err = s.cgroups(); err != nil || named {
		return tree, []string{path}, err
	}
	all, err := tree.Pods()
	return tree, all[p.UID], err
}

func (s *Server) removeCgroup(ctx context.Context, p *state.Pod) (holdings, error) {
	why := s.whyVolumesStay(p)
	if why == "" {
		why = "it was set up again"
	}
	h, mounted, err := s.remainingVolumes(p, why)
	if err != nil {
		return h, err
	}
	tree, paths, err := s.podCgroups(p)
	if err != nil {
		return h, err
	}
	// A removal that is cut short may leave a slice that no search finds again.
	if p.Cgroup == "" && len(paths) == 1 {
		s.update(p.UID, func(p *state.Pod) { p.Cgroup = paths[0] })
		s.ledger.Flush()
	}
	for _, path := range paths {
		switch why := s.whyCgroupStays(p, path, mounted); {
		case why == "" && s.stillInactive(p) != nil:
			err = errors.Join(err, tree.Remove(ctx, path, p.UID))
		case tree.Exists(path):
			h.held = append(h.held, "cgroup "+path+": "+why)
		}
	}
	return h, err
}

func (s *Server) whyCgroupStays(p *state.Pod, path string, mounted bool) string {
	if p.KubeletKeeps() {
		return kubeletKeeps
	}
	if mounted {
		return "a volume is still mounted"
	}
	for _, other := range s.ledger.Pods() {
		if other.UID == p.UID || other.Cgroup == "" || !other.Active() {
			continue
		}
		if theirs, ok := cgroups.Path(other.Cgroup); ok && strings.HasPrefix(theirs+"/", path+"/") {
			return "the active pod " + other.String() + " shares it"
		}
	}
	return ""
}

// observe only looks at what reclaiming would take.
func (s *Server) observe(ctx context.Context, task *state.Pod) {
	const why = "observe mode"
	p := s.stillInactive(task)
	if p == nil {
		return
	}
	h, _, volumesErr := s.remainingVolumes(p, why)
	for r := range p.All {
		if !r.Lost && (p.LosesRecords() || r.Kind == state.Sandbox && r.State == state.Live) {
			h.held = append(h.held, r.String()+": "+why)
		}
	}
	remnants, remnantsErr := s.remnants(ctx, p)
	for _, r := range remnants {
		h.held = append(h.held, r.String()+": "+why)
	}
	tree, paths, cgroupsErr := s.podCgroups(p)
	for _, path := range paths {
		if cgroupsErr == nil && tree.Exists(path) {
			h.held = append(h.held, "cgroup "+path+": "+why)
		}
	}
	if err := errors.Join(volumesErr, remnantsErr, cgroupsErr); err != nil {
		h.held = append(h.held, err.Error())
	}
	s.update(p.UID, func(p *state.Pod) {
		if p.SameTask(task) {
			p.Observed(h.held, h.left)
		}
	})
}
