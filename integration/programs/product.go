package programs

import (
	"os"
	"path/filepath"
	"sync"
)

// Product returns the path of cri-ledger: $PROXY if that is set, and else a
// binary that is built from the checkout once in each process.
func Product() (string, error) { return product() }

// Checkout returns the top folder of the project.
func Checkout() (string, error) { return run("", nil, "go", "list", "-m", "-f", "{{.Dir}}") }

var product = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("PROXY"); path != "" {
		return filepath.Abs(path)
	}
	return build("cri-ledger")
})

// Plugin builds kubectl-ledger from the checkout, and returns its path.
func Plugin() (string, error) { return build("kubectl-ledger") }

func build(command string) (string, error) {
	root, err := Checkout()
	if err != nil {
		return "", err
	}
	defer progress("building " + command)()
	path := filepath.Join(root, "bin", "test", command)
	_, err = run(root, []string{"CGO_ENABLED=0"}, "go", "build", "-o", path, "./cmd/"+command)
	return path, err
}
