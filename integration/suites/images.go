package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"
)

// An image stands in for one that a suite pulls. It is busybox, with a layer on top.
type image struct {
	// names holds one or more of NAME:TAG, where NAME is the last element of the repository.
	names           string
	user            string
	entrypoint, cmd []string
	// files and links map a path in the image to its text or target. Every file is executable.
	files, links map[string]string
	// borrowed programs of the node go to /usr/bin, with their libraries.
	borrowed []string
	// setuid makes the borrowed programs set-user-ID root.
	setuid bool
	// certified adds /localhost.crt and /localhost.key.
	certified bool
}

// The pause process is not sleep, which specs look for in a pod's processes.
func pauseImage(names string) image {
	return image{names: names, entrypoint: []string{"/pause"}, files: map[string]string{
		"pause": "#!/bin/sh\ntrap 'exit 0' TERM INT\ntail -f -s 86400 /dev/null &\nwait\n",
	}}
}

// webImage has what specs look for in nginx and httpd: a page, a line of log, a PID file and a process title.
func webImage(names string, port int) image {
	return image{names: names, cmd: []string{"nginx", "master process"}, files: map[string]string{
		"srv/index.html": "hello\n",
		"usr/bin/nginx": fmt.Sprintf(`#!/bin/sh
trap 'exit 0' TERM
echo $$ >/var/run/nginx.pid
echo httpd
httpd -f -p %d -h /srv &
wait
`, port),
	}}
}

// setuidImage prints the effective user of a set-user-ID program.
func setuidImage(names string) image {
	return image{names: names, cmd: []string{"sh", "-c", `echo "Effective uid: $(/usr/bin/id -u)"`}, borrowed: []string{"id"}, setuid: true}
}

func agnhostImage(names string) image {
	return image{
		names: names, entrypoint: []string{"/agnhost"}, cmd: []string{"pause"}, certified: true,
		borrowed: []string{"agnhost", "bash", "curl"},
		files:    accounts("user-defined-in-image"),
		links:    map[string]string{"agnhost": "usr/bin/agnhost", "agnhost-2": "usr/bin/agnhost", "bin/bash": "../usr/bin/bash"},
	}
}

// accounts returns the usual users and groups. A name adds user 1000, who is also in a second group.
func accounts(name string) map[string]string {
	users := "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/home:/bin/sh\nnobody:x:65534:65534::/home:/bin/sh\n"
	groups := "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"
	if name != "" {
		users += name + ":x:1000:1000::/home:/bin/sh\n"
		groups += name + ":x:1000:\ngroup-defined-in-image:x:50000:" + name + "\n"
	}
	return map[string]string{"etc/passwd": users, "etc/group": groups}
}

// A layer is a tar archive in the making. It keeps its errors for the end.
type layer struct {
	archive bytes.Buffer
	writer  *tar.Writer
	err     error
}

func newLayer(files map[string]string) *layer {
	l := &layer{}
	l.writer = tar.NewWriter(&l.archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		l.add(tar.Header{Name: name, Mode: 0o755}, []byte(files[name]))
	}
	return l
}

func (l *layer) add(header tar.Header, body []byte) {
	header.Size = int64(len(body))
	l.err = errors.Join(l.err, l.writer.WriteHeader(&header))
	_, err := l.writer.Write(body)
	l.err = errors.Join(l.err, err)
}

func (l *layer) copy(from, to string, mode int64) {
	body, err := os.ReadFile(from)
	l.err = errors.Join(l.err, err)
	l.add(tar.Header{Name: to, Mode: mode}, body)
}

func (l *layer) find(program string) string {
	path, err := exec.LookPath(program)
	l.err = errors.Join(l.err, err)
	return path
}

func (l *layer) finish() ([]byte, error) {
	err := errors.Join(l.err, l.writer.Close())
	return l.archive.Bytes(), err
}

// The container lifecycle specs stamp their logs with `nmeter -d0 %3t`, the time
// of day to the millisecond. Debian's busybox lacks that applet.
const nmeter = `#!/bin/sh
now=$EPOCHREALTIME
day=$((${now%.*} % 86400))
printf '%02d:%02d:%02d.%.3s\n' $((day / 3600)) $((day / 60 % 60)) $((day % 60)) "${now#*.}"
`

func baseLayer() ([]byte, error) {
	applets, err := exec.Command("busybox", "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("list busybox's applets: %w", err)
	}
	l := newLayer(accounts(""))
	for _, dir := range []string{"home/", "root/", "usr/bin/", "var/run/"} {
		l.add(tar.Header{Name: dir, Mode: 0o755}, nil)
	}
	l.add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	l.copy(l.find("busybox"), "bin/busybox", 0o755)
	l.add(tar.Header{Name: "bin/nmeter", Mode: 0o755}, []byte(nmeter))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" && applet != "nmeter" {
			l.add(tar.Header{Name: "bin/" + applet, Mode: 0o755, Typeflag: tar.TypeLink, Linkname: "bin/busybox"}, nil)
		}
	}
	return l.finish()
}

func (i image) topLayer() ([]byte, error) {
	l := newLayer(i.files)
	for _, name := range slices.Sorted(maps.Keys(i.links)) {
		l.add(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: i.links[name]}, nil)
	}
	if i.certified {
		certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
		if err != nil {
			return nil, err
		}
		l.add(tar.Header{Name: "localhost.crt", Mode: 0o644}, certificate)
		l.add(tar.Header{Name: "localhost.key", Mode: 0o644}, key)
	}
	mode := int64(0o755)
	if i.setuid {
		mode |= 0o4000
	}
	var libraries []string
	for _, program := range i.borrowed {
		path := l.find(program)
		l.copy(path, "usr/bin/"+program, mode)
		listing, _ := exec.Command("ldd", path).Output() // fails for a static program
		libraries = append(libraries, regexp.MustCompile(`/\S+`).FindAllString(string(listing), -1)...)
	}
	slices.Sort(libraries)
	for _, library := range slices.Compact(libraries) {
		l.copy(library, library[1:], 0o755)
	}
	return l.finish()
}
