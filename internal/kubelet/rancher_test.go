package kubelet

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRancherSettingsFollowTheOrderOfItsFiles(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.yaml":            "data-dir: " + dir + "\nnode-name: Worker\nkubelet-arg: [root-dir=/replaced]\n",
		"config.yaml.d/10-a.yml": "kubelet-arg: --container-runtime-endpoint=unix:///a.sock\n",
		"config.yaml.d/20.yaml":  "kubelet-arg+: [v=2]\n",
		"config.yaml.d/30.bak":   "kubelet-arg: [root-dir=/ignored]\n",
	} {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	k := Rancher{Name: "k3s", Args: []string{"k3s", "agent", "--config", dir + "/config.yaml", "--kubelet-arg=cgroup-driver=systemd"}}.Settings()
	got := [...]string{k.Endpoint, k.Root, k.Kubeconfig, k.NodeName, k.CgroupDriver}
	if want := [...]string{"/a.sock", "/var/lib/kubelet", dir + "/agent/kubelet.kubeconfig", "worker", "systemd"}; got != want || k.Err != nil {
		t.Errorf("got %q, %v; want %q", got, k.Err, want)
	}
}
