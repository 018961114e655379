package inflight

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
)

// systemd hands out its copies only when it starts a process, and drops them when the
// unit stops. So at a reload and at a stop, the sockets pass from one process to the next.

const (
	offerPrefix = "offer-"
	// passWait bounds a process that has gone silent in the middle.
	passWait = 2 * time.Second
)

// Offer is a socket in the journal's folder, at which a process hands out what it holds.
type Offer struct{ *net.UnixListener }

// NewOffer opens this process's.
func NewOffer(j Journal) (Offer, error) {
	_ = os.Remove(ownOffer(j)) // an earlier process may have had this one's id
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: ownOffer(j)})
	return Offer{listener}, err
}

func ownOffer(j Journal) string { return j.Path(fmt.Sprint(offerPrefix, os.Getpid())) }

// Give closes the offer once another process has copies of the sockets, or ctx has ended. It reports which.
// It asks for the sockets only when that process has come.
func (o Offer) Give(ctx context.Context, sockets func() []*os.File) (taken bool) {
	defer o.Close()
	defer context.AfterFunc(ctx, func() { _ = o.Close() })()
	conn, err := o.AcceptUnix()
	if err != nil {
		return false
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(passWait))
	for _, socket := range sockets() {
		cri.Control(socket, func(fd int) {
			if err == nil {
				_, _, err = conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(fd), nil)
			}
		})
	}
	return err == nil
}

// Collect takes what other processes offer.
func Collect(j Journal) (sockets []*os.File) {
	offers, _ := filepath.Glob(j.Path(offerPrefix + "*")) // a bad pattern matches none
	for _, path := range offers {
		if path == ownOffer(j) {
			continue
		}
		conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: path})
		if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // its process was killed
		} else if err == nil {
			sockets = append(sockets, receive(conn)...)
		}
	}
	return sockets
}

func receive(conn *net.UnixConn) (sockets []*os.File) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(passWait)) // it is open
	for rights := make([]byte, syscall.CmsgSpace(4)); ; {
		_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
		messages, _ := syscall.ParseSocketControlMessage(rights[:max(0, n)])
		if err != nil || len(messages) == 0 {
			return sockets
		}
		fds, _ := syscall.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			sockets = append(sockets, os.NewFile(uintptr(fd), "socket"))
		}
	}
}
