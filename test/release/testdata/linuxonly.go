package linuxonly

import (
	"syscall"

	"golang.org/x/sys/unix"
)

var _, _ = unix.MemfdCreate, syscall.Gettid
