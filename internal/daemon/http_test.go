package daemon

import (
	"net"
	"net/http"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

type fakeConn struct {
	net.Conn
	closed bool
}

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

func TestTheQuietestConnectionMakesRoom(t *testing.T) {
	track, conns := limitConns(), make([]fakeConn, maxConns+2)
	for i := range maxConns {
		track(&conns[i], http.StateNew)
	}
	track(&conns[0], http.StateActive)
	track(&conns[maxConns], http.StateNew)
	fx.Equal(t, "whether the busy one is closed", conns[0].closed, false)
	fx.Equal(t, "whether the quietest is", conns[1].closed, true)

	track(&conns[maxConns], http.StateClosed)
	track(&conns[maxConns+1], http.StateNew)
	fx.Equal(t, "whether another is, once there is room", conns[2].closed, false)
}
