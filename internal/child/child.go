// Package child runs the user's command as a container's first process should.
package child

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"
)

// Runner runs one command at a time, and reaps every child of this process.
type Runner struct {
	// Stdout and Stderr, if set, get a copy of what the command prints.
	Stdout, Stderr io.Writer

	relays relays
	undo   []func()

	mu   sync.Mutex
	pid  int
	tty  *os.File
	once sync.Once
}

// Start runs the program at path in a process group of its own.
func (r *Runner) Start(path string, args []string) error {
	r.once.Do(adoptOrphans)
	cmd := &exec.Cmd{Path: path, Args: append([]string{path}, args...)}
	r.mu.Lock()
	defer r.mu.Unlock()
	start := r.startPiped
	if term.IsTerminal(int(os.Stdin.Fd())) {
		start = r.startOnTerminal
	}
	if err := start(cmd); err != nil {
		return err
	}
	r.pid = cmd.Process.Pid
	return cmd.Process.Release()
}

func (r *Runner) startPiped(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	for _, stream := range []struct {
		slot *io.Writer
		copy io.Writer
	}{{&cmd.Stdout, r.Stdout}, {&cmd.Stderr, r.Stderr}} {
		if stream.copy == nil {
			continue
		}
		from, to, err := os.Pipe()
		if err != nil {
			return err
		}
		defer func() { _ = to.Close() }()
		r.relays.start(from, *stream.slot, stream.copy)
		*stream.slot = to
	}
	return cmd.Start()
}

// Signal signals the running command's process group, if there is one.
func (r *Runner) Signal(sig syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.pid == 0:
	case sig == syscall.SIGWINCH && r.tty != nil:
		r.resize() // The kernel then sends the signal itself.
	case syscall.Kill(-r.pid, sig) != nil:
		_ = syscall.Kill(r.pid, sig) // It has left its group.
	}
}

// Wait returns the command's exit code, or 128 plus the signal that ended it.
func (r *Runner) Wait() (int, error) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, os.NewSyscallError("wait4", err)
		}
		r.mu.Lock()
		mine := pid == r.pid
		if mine {
			r.pid = 0
		}
		r.mu.Unlock()
		switch {
		case mine && status.Signaled():
			return 128 + int(status.Signal()), nil
		case mine:
			return status.ExitStatus(), nil
		}
	}
}

// Finish ends what the command left running, as the container's exit would have, and passes on the last of its output.
func (r *Runner) Finish() {
	r.relays.wait(100 * time.Millisecond) // A logger behind a pipe ends just after the shell that feeds it.
	killOrphans()
	r.relays.finish()
	for i := len(r.undo) - 1; i >= 0; i-- {
		r.undo[i]()
	}
}

// killOrphans gives up on processes that belong to another user, or are stuck in the kernel.
func killOrphans() {
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end); {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid > 0 {
			continue
		}
		killed := false
		for _, pid := range children() {
			killed = syscall.Kill(pid, syscall.SIGKILL) == nil || killed
		}
		if !killed {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
