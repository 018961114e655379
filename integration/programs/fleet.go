package programs

// The tools of a fleet's operator.
var (
	Crane = Tool{
		Name:     "crane",
		Programs: []string{"crane"},
		Sources: []Source{
			Conda{"crane=0.21.6"},
			GoModule{Path: "github.com/google/go-containerregistry", Version: "v0.21.6", Builds: map[string]string{"crane": "cmd/crane"}},
		},
	}
	Helm = Tool{
		Name:     "helm",
		Programs: []string{"helm"},
		Fits:     Prints(`Version:"v[34]\.`, "version"),
		Sources: []Source{
			Conda{"kubernetes-helm=4.2.0"},
			GoModule{Path: "helm.sh/helm/v4", Version: "v4.2.0", Builds: map[string]string{"helm": "cmd/helm"}},
		},
	}
	Prometheus = Tool{
		Name:     "prometheus",
		Programs: []string{"promtool", "prometheus"},
		Sources:  []Source{Debian{Packages: []string{"prometheus"}, Bin: "usr/bin"}, Conda{"prometheus=2.34.0"}},
	}
)
