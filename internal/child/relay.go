package child

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	relayBuffer = 64 << 10
	// lastBytes is more than a pipe can hold, so that a writer that could not be killed cannot go on for ever.
	lastBytes = 2 << 20
	lastPause = 100 * time.Millisecond
)

// relays copy a command's output to the container's streams and to the log files.
type relays struct {
	running   sync.WaitGroup
	sources   []*os.File
	finishing atomic.Bool
}

// start keeps reading whatever the writers say: a full disk must not block or break the command.
func (r *relays) start(from *os.File, to ...io.Writer) {
	r.sources = append(r.sources, from)
	r.running.Go(func() {
		buf := make([]byte, relayBuffer)
		for left := lastBytes; left > 0; {
			n, err := from.Read(buf)
			for _, w := range to {
				if n > 0 && w != nil {
					_, _ = w.Write(buf[:n])
				}
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				// The deadline may have passed while this process was throttled, with output still waiting.
				_ = from.SetReadDeadline(time.Time{})
				if readable(from) {
					continue
				}
			}
			if err != nil {
				return
			}
			if r.finishing.Load() {
				left -= n
				_ = from.SetReadDeadline(time.Now().Add(lastPause))
			}
		}
	})
}

func readable(file *os.File) (ready bool) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			ready = err == nil && n > 0
		})
	}
	return ready
}

func (r *relays) wait(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		r.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func (r *relays) finish() {
	r.finishing.Store(true)
	for _, from := range r.sources {
		_ = from.SetReadDeadline(time.Now().Add(lastPause))
	}
	r.running.Wait()
	for _, from := range r.sources {
		_ = from.Close()
	}
}
