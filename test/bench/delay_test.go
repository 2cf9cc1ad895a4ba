package bench

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// delayed returns the URL of a proxy that holds each of a server's answers back.
func delayed(b *testing.B, serverURL string, delay time.Duration) string {
	listener, err := net.Listen("tcp", testenv.Addr(b))
	fx.Must(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, strings.TrimPrefix(serverURL, "http://"), delay)
		}
	}()
	return "http://" + listener.Addr().String()
}

// relay ends when the server does.
func relay(client net.Conn, address string, delay time.Duration) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	type packet struct {
		data []byte
		due  time.Time
	}
	inTransit := make(chan packet, 1024)
	go func() { _, _ = io.Copy(server, client) }()
	go func() {
		defer close(inTransit)
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			inTransit <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range inTransit {
		time.Sleep(time.Until(p.due))
		_, _ = client.Write(p.data) // a client that has gone needs no answer
	}
}
