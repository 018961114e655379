package state

// Misdated returns the records of the runtime's that must be shown as created at
// another time, by id. The kubelet takes the latest by that time for a container's
// present run. After the clock has gone back, that would be an earlier one.
func (p *Pod) Misdated() (createdAt map[string]int64) {
	if !p.pod.has(func(r *Record) bool { return r.State == Exited && !r.Lost() }) {
		return nil
	}
	type name struct {
		kind Kind
		name string
	}
	next := map[name]int64{}
	for r := range p.pod.newestFirst {
		at, later := next[name{r.Kind, r.Name}]
		if at--; !later || r.CreatedAt <= at || r.State != Exited {
			at = r.CreatedAt
		} else if !r.Lost() {
			if createdAt == nil {
				createdAt = map[string]int64{}
			}
			createdAt[r.ID] = max(1, at)
		}
		next[name{r.Kind, r.Name}] = at
	}
	return createdAt
}
