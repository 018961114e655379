package main

import "slices"

var settings = []setting{{"enforce", true}, {"enforce", false}, {"observe", true}, {"observe", false}}

// A fault of the proxy must change nothing, so one pod can meet a fault at each of its calls.
// Five such rounds, each of which begins with another fault, bring every fault to every call.
func proxyRound(s setting, first int) *round {
	r := &round{setting: s, faults: slices.Concat(proxyFaults[first:], proxyFaults[:first])}
	for _, policy := range policies {
		for _, m := range moments {
			r.plans = append(r.plans, plan{policy, m, calls})
		}
	}
	return r
}

// A fault of the kubelet or the runtime may change a pod's life for good, so each case has a pod of its own.
func grid() (rounds []*round) {
	for _, s := range settings {
		for first := range proxyFaults {
			rounds = append(rounds, proxyRound(s, first))
		}
	}
	for _, f := range nodeFaults {
		for _, policy := range policies {
			var plans []plan
			for _, c := range calls {
				for _, m := range moments {
					plans = append(plans, plan{policy, m, []call{c}})
				}
			}
			for _, s := range settings {
				rounds = append(rounds, &round{setting: s, faults: []fault{f}, plans: plans})
			}
		}
	}
	return rounds
}

// sample has each call, moment, fault, policy and mode, with a spec and without.
func sample() []*round {
	rounds := []*round{proxyRound(settings[0], 0), proxyRound(settings[3], 1)}
	for i, f := range nodeFaults {
		r := &round{setting: settings[1+i], faults: []fault{f}}
		for j, c := range calls[:6] {
			r.plans = append(r.plans, plan{policies[(i+j)%len(policies)], moments[j/2], []call{c}})
		}
		rounds = append(rounds, r)
	}
	return rounds
}

// unharmed returns a stock node with no fault, and a pod of each shape.
func unharmed() *round {
	r := &round{}
	for _, policy := range policies {
		r.plans = append(r.plans, plan{policy: policy}, plan{policy: policy, calls: []call{removal}})
	}
	return r
}

// twin returns the same round for a stock node, or nil if that has no such fault.
func (r *round) twin() *round {
	if !slices.Contains(nodeFaults, r.faults[0]) {
		return nil
	}
	return &round{faults: r.faults, plans: r.plans}
}
