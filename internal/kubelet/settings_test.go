package kubelet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhetherTheKubeletPullsOneImageAtATime(t *testing.T) {
	for _, c := range []struct {
		config, dropIn, flags string
		serial                bool
	}{
		{serial: true},
		{config: "serializeImagePulls: false", dropIn: "cgroupDriver: systemd"},
		{config: "serializeImagePulls: false", dropIn: "serializeImagePulls: true", serial: true},
		{config: "serializeImagePulls: false\nserializeImagePulls: true", serial: true},
		{config: "maxParallelImagePulls: 5"},
		{flags: "--serialize-image-pulls=false"},
		{config: "serializeImagePulls: false", flags: "--serialize-image-pulls=true", serial: true},
		{config: "{not YAML"},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"config.yaml": c.config, "10.conf": c.dropIn} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := ReadSettings(dir, strings.Fields("kubelet --config config.yaml --config-dir . "+c.flags)).SerialPulls; got != c.serial {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
