package child

import (
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// startOnTerminal gives the command a session and terminal of its own, so that its output can still be captured.
func (r *Runner) startOnTerminal(cmd *exec.Cmd) error {
	size, _ := pty.GetsizeFull(os.Stdin)
	blocking, err := pty.StartWithSize(cmd, size)
	if err != nil {
		return err
	}
	defer func() { _ = blocking.Close() }()
	// A non-blocking copy, because the relay needs deadlines.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = syscall.SetNonblock(fd, true)
	first := r.tty == nil
	r.tty = os.NewFile(uintptr(fd), "terminal")
	r.relays.start(r.tty, os.Stdout, r.Stdout)
	if first {
		if state, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
			r.undo = append(r.undo, func() { _ = term.Restore(int(os.Stdin.Fd()), state) })
		}
		go func() { _, _ = io.Copy(keyboard{r}, os.Stdin) }()
	}
	return nil
}

// keyboard types into the terminal of whichever attempt is running.
type keyboard struct{ *Runner }

func (k keyboard) Write(p []byte) (int, error) {
	k.mu.Lock()
	tty := k.tty
	k.mu.Unlock()
	_, _ = tty.Write(p)
	return len(p), nil
}

func (r *Runner) resize() {
	size, err := unix.IoctlGetWinsize(int(os.Stdin.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return
	}
	if raw, err := r.tty.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	}
}
