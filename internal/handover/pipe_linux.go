package handover

import (
	"os"

	"golang.org/x/sys/unix"
)

// widen lets a whole gzip block pass without a switch between the two processes.
func widen(pipe *os.File) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
}
