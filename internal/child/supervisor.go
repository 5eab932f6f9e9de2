package child

import (
	"context"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/meshwait/meshwait/internal/cli"
)

// Supervisor ties signals to a command that may not have started yet.
type Supervisor struct {
	Runner
	// Stopped ends with the first request to stop. Its cause is the cli.Exit for a command that has not started.
	Stopped context.Context

	stop     context.CancelCauseFunc
	starting sync.Mutex
}

// NewSupervisor returns a supervisor with no command yet.
func NewSupervisor() *Supervisor {
	s := &Supervisor{}
	s.Stopped, s.stop = context.WithCancelCause(context.Background())
	return s
}

// Signal forwards a signal to the command, or keeps the command from starting.
func (s *Supervisor) Signal(sig syscall.Signal) {
	s.starting.Lock()
	defer s.starting.Unlock()
	if Stops(sig) {
		s.stop(cli.Exit{Code: 128 + int(sig)})
	}
	s.Runner.Signal(sig)
}

// Lookup finds a command on PATH.
func Lookup(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("find the command: %w", err)
	}
	return path, nil
}

// Run runs a command until it succeeds, has been run again retries times, or is asked to stop.
// It returns an error only if the command never ran.
func (s *Supervisor) Run(path string, args []string, retries int, pause time.Duration) (int, error) {
	code, err := s.attempt(path, args)
	for ; err == nil && code != 0 && retries > 0; retries-- {
		select {
		case <-s.Stopped.Done():
		case <-time.After(pause):
		}
		next, err := s.attempt(path, args)
		if err != nil {
			break
		}
		code = next
	}
	return code, err
}

func (s *Supervisor) attempt(path string, args []string) (int, error) {
	s.starting.Lock()
	err := context.Cause(s.Stopped)
	if err == nil {
		if err = s.Start(path, args); err != nil {
			err = fmt.Errorf("start the command: %w", err)
		}
	}
	s.starting.Unlock()
	if err != nil {
		return 0, err
	}
	return s.Wait()
}
