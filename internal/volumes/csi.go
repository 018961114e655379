package volumes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/csi"
)

const (
	volDataFile, targetDir = "vol_data.json", "mount"
	inlineMode             = "Ephemeral"
	// maxVolData is a hundred times what the kubelet writes.
	maxVolData = 64 << 10
)

// ErrDamaged is the Fault of a file that the kubelet cannot read either, as a power cut leaves it.
var ErrDamaged = errors.New("its " + volDataFile + " is empty or damaged")

// driverName is the form that the CSI spec allows.
var driverName = regexp.MustCompile(`^[[:alnum:]]([[:alnum:]._-]{0,61}[[:alnum:]])?$`)

// volData is what the kubelet notes of a CSI volume, in order to unpublish it.
type volData struct {
	Name   string `json:"specVolID"`
	Driver string `json:"driverName"`
	Handle string `json:"volumeHandle"`
	Mode   string `json:"volumeLifecycleMode"`
}

func (v *Volume) classifyCSI(root string, pod *dir) {
	v.Fault = pod.in(v.path, func(d *dir) (err error) {
		v.data, err = readVolData(d, filepath.Base(pod.path))
		return err
	})
	if v.Fault != nil || v.data == (volData{}) {
		return
	}
	v.staged = mayHave(filepath.Join(root, "plugins", csiPlugin, v.data.Driver, digest(v.data.Handle)), "globalmount")
	if pod.mounts.on(filepath.Join(pod.path, v.path, targetDir)) {
		v.Kind = Published
	}
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// readVolData returns nothing if there is no file.
func readVolData(d *dir, uid string) (data volData, _ error) {
	if d.mounts.on(filepath.Join(d.path, volDataFile)) {
		return data, errors.New("its " + volDataFile + " is a mount point")
	}
	fd, err := unix.Openat(d.fd(), volDataFile, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) {
		return data, errors.New("its " + volDataFile + " is a symlink")
	}
	if err != nil {
		return data, unlessAbsent(fmt.Errorf("open its %s: %w", volDataFile, err))
	}
	file := os.NewFile(uintptr(fd), volDataFile)
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxVolData {
		return data, errors.Join(errors.New("its "+volDataFile+" is too large, or no plain file"), err)
	}
	text, err := io.ReadAll(io.LimitReader(file, maxVolData))
	switch name := filepath.Base(d.path); {
	case err != nil:
		return data, err
	case json.Unmarshal(text, &data) != nil || data.Driver == "" || data.Handle == "":
		return data, ErrDamaged
	case !driverName.MatchString(data.Driver):
		return data, fmt.Errorf("its %s names the driver %.64q, which none can be called", volDataFile, data.Driver)
	// A plugin deletes an inline volume when it is unpublished. The kubelet derives its handle from the pod.
	case data.Name != "" && strings.ReplaceAll(data.Name, "/", "~") != name, data.Mode == inlineMode && data.Handle != "csi-"+digest(uid+name):
		return data, errors.New("its " + volDataFile + " is another volume's or another pod's")
	}
	return data, nil
}

// ErrOnlyOnce means that the volume's plugin fails a second unpublishing, which the kubelet would repeat for ever.
var ErrOnlyOnce = errors.New("its plugin unpublishes a volume only once")

// Class is the same for the volumes to which one ErrOnlyOnce applies.
type Class struct {
	driver string
	staged bool
}

// Class returns the volume's.
func (v Volume) Class() Class { return Class{v.data.Driver, v.staged} }

const (
	// trialName is that of no volume: the API server allows no underscore.
	trialName = "cri-ledger_trial"
	// trialWait is short, so that the pod is still over when the real call follows.
	trialWait = 2 * time.Second
)

// unpublish leaves vol_data.json, from which the returning kubelet learns what to unpublish again and to
// unstage. So it first tries what the plugin will be asked then: a target at which nothing is
// published. The plugin may have forgotten the volume by then, so the first trial names none that it knows.
func unpublish(ctx context.Context, root string, pod *dir, v Volume) error {
	plugin, err := csi.Find(ctx, filepath.Join(root, "plugins_registry"), v.data.Driver)
	if err != nil {
		return err
	}
	// A plugin knows the volume by the path that the kubelet gave it, symlinks and all.
	target := func(name string) string {
		return filepath.Join(root, "pods", filepath.Base(pod.path), filepath.Dir(v.path), name, targetDir)
	}
	handles := []string{"csi-" + digest(trialName)}
	if v.staged {
		handles = append(handles, v.data.Handle)
	}
	trial, cancel := context.WithTimeout(ctx, trialWait)
	defer cancel()
	for _, handle := range handles {
		switch err := plugin.Unpublish(trial, handle, target(trialName)); status.Code(err) {
		case codes.OK:
		case codes.NotFound, codes.InvalidArgument, codes.FailedPrecondition:
			return ErrOnlyOnce
		default:
			return err
		}
	}
	if err := plugin.Unpublish(ctx, v.data.Handle, target(v.name())); err != nil {
		return err
	}
	left, err := mountsIn(filepath.Join(pod.path, v.path))
	if len(left) > 0 {
		return fmt.Errorf("plugin %s has unpublished it, but it is still mounted", v.data.Driver)
	}
	if err != nil {
		return err
	}
	// As the kubelet does. Its call then meets no target, like the trial.
	return pod.in(v.path, func(d *dir) error { return d.rmdir(targetDir) })
}

// RemoveDamaged removes a CSI volume's folder that holds only a damaged
// vol_data.json and an empty mount point. The kubelet never would, and so would
// keep the pod's directory for ever.
func RemoveDamaged(root, uid string, v Volume) error {
	pod, err := openPod(root, uid)
	if pod == nil {
		return err
	}
	defer pod.close()
	err = pod.in(v.path, func(d *dir) error {
		if _, err := readVolData(d, uid); !errors.Is(err, ErrDamaged) {
			return cmp.Or(err, errors.New("its "+volDataFile+" has changed"))
		}
		names, err := d.file.Readdirnames(0)
		if err != nil {
			return unlessAbsent(err)
		}
		if i := slices.IndexFunc(names, func(name string) bool { return name != volDataFile && name != targetDir }); i >= 0 {
			return fmt.Errorf("it also holds %q", names[i])
		}
		if err := d.rmdir(targetDir); err != nil {
			return err
		}
		return d.remove(volDataFile)
	})
	if err != nil {
		return err
	}
	return pod.in(filepath.Dir(v.path), func(d *dir) error { return d.rmdir(v.name()) })
}
