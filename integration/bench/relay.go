package main

import (
	"io"
	"net"
)

// relayName is the name under which this program is the relay.
const relayName = "byte-relay"

// relay copies bytes between each client and a connection of its own to the
// runtime. No proxy process can cost less.
func relay(listen, runtime string) error {
	listener, err := net.Listen("unix", listen)
	if err != nil {
		return err
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		upstream, err := net.Dial("unix", runtime)
		if err != nil {
			return err
		}
		go pump(client, upstream)
		go pump(upstream, client)
	}
}

func pump(to, from net.Conn) {
	defer to.Close()
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10)) // it ends when either side does
}
