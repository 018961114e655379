package programs

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Debian unpacks packages without installing them, so no service starts.
type Debian struct {
	Packages []string
	// Bin is the folder of the programs inside the packages.
	Bin string
	// Whole adds the dependencies that the machine lacks, and puts all programs and libraries under usr.
	Whole bool
}

func (Debian) String() string { return "Debian" }

// Available reports whether apt is there.
func (Debian) Available() bool { return firstOnPath("apt-get") != "" }

// Install uses the machine's package lists, or private ones if those are missing or stale.
func (d Debian) Install(dir string) (string, error) {
	download := append([]string{"download"}, d.Packages...)
	unpack := `for deb in *.deb; do dpkg-deb -x "$deb" .; rm "$deb"; done`
	if d.Whole {
		download = append([]string{
			"install", "--download-only", "--reinstall", "--yes", "--no-install-recommends", "-o", "Debug::NoLocking=1", "-o", "Dir::Cache::Archives=" + dir,
		}, d.Packages...)
		unpack += `; for top in bin sbin lib; do [ ! -d $top ] || cp -a $top usr; done`
	}
	if _, err := run(dir, nil, "apt-get", download...); err != nil {
		lists := filepath.Join(dir, "lists")
		if err := os.MkdirAll(filepath.Join(lists, "partial"), 0o755); err != nil {
			return "", err
		}
		defer os.RemoveAll(lists)
		private := []string{"-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache=" + lists}
		for _, args := range [][]string{{"update"}, download} {
			if _, err := run(dir, nil, "apt-get", slices.Concat(private, args)...); err != nil {
				return "", err
			}
		}
	}
	_, err := run(dir, nil, "sh", "-ec", unpack)
	return filepath.Join(dir, d.Bin), err
}

// Conda lists packages of conda-forge, each as NAME=VERSION.
type Conda []string

func (Conda) String() string { return "conda-forge" }

func condaClient() string { return firstOnPath("micromamba", "mamba", "conda") }

// Available reports whether a conda client is there.
func (Conda) Available() bool { return condaClient() != "" }

// Install makes an environment of the packages.
func (c Conda) Install(dir string) (string, error) {
	prefix := filepath.Join(dir, "env")
	create := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	_, err := run(dir, nil, condaClient(), slices.Concat(create, c)...)
	return filepath.Join(prefix, "bin"), err
}

// GoModule builds programs in a module of their own, as the dependencies of
// different tools conflict with each other and with the product's.
type GoModule struct {
	Path, Version string
	// Builds maps each program's name to its package, relative to Path.
	Builds map[string]string
	// Test says that the packages are test suites, built with go test -c.
	Test bool
	// Flags go to go build.
	Flags []string
	Cgo   bool
}

func (m GoModule) String() string { return "source (" + m.Path + " " + m.Version + ")" }

// Available reports whether Go is there.
func (GoModule) Available() bool { return firstOnPath("go") != "" }

// Install builds each program.
func (m GoModule) Install(dir string) (string, error) {
	env := []string{"GOWORK=off", "CGO_ENABLED=0"}
	if m.Cgo {
		env[1] = "CGO_ENABLED=1"
	}
	if _, err := run(dir, env, "go", "mod", "init", "tools"); err != nil {
		return "", err
	}
	replaces, err := m.stagingReplaces(dir, env)
	if err != nil {
		return "", err
	}
	edit := append([]string{"mod", "edit", "-require", m.Path + "@" + m.Version}, replaces...)
	get, build := []string{"get"}, []string{"build"}
	if m.Test {
		get, build = []string{"get", "-t"}, []string{"test", "-c"}
	}
	var builds [][]string
	for program, pkg := range m.Builds {
		pkg = path.Join(m.Path, pkg)
		get = append(get, pkg+"@"+m.Version)
		builds = append(builds, slices.Concat(build, m.Flags, []string{"-o", "bin/" + program, pkg}))
	}
	for _, step := range append([][]string{edit, get}, builds...) {
		if _, err := run(dir, env, "go", step...); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, "bin"), nil
}

// stagingReplaces returns flags for go mod edit. Kubernetes asks for v0.0.0 of
// the modules that it keeps under staging; they are published as v0.MINOR.PATCH.
func (m GoModule) stagingReplaces(dir string, env []string) ([]string, error) {
	file, err := run(dir, env, "go", "list", "-m", "-f", "{{.GoMod}}", m.Path+"@"+m.Version)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var flags []string
	for _, staged := range regexp.MustCompile(`(\S+) => \./staging/`).FindAllSubmatch(text, -1) {
		flags = append(flags, fmt.Sprintf("-replace=%s=%[1]s@v0%s", staged[1], strings.TrimPrefix(m.Version, "v1")))
	}
	return flags, nil
}

func firstOnPath(names ...string) string {
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return ""
}

// run returns a command's standard output, or an error that holds its standard error.
func run(dir string, env []string, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
