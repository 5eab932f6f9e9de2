package emissary

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/meshwait/meshwait/internal/child"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
)

// heapLimit leaves room for compression on many cores; an idle emissary uses a fraction of it.
const heapLimit = 96 << 20

// Command is "emissary [flags] -- COMMAND [ARG...]".
func Command(args []string) error {
	var logging cli.Logging
	flags := pflag.NewFlagSet("emissary", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true // A newer controller may pass more.
	logging.Bind(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	_ = logging.Apply() // The init container has refused bad flags already, and here a log level is not worth a step.
	cli.LimitMemory(heapLimit)
	syscall.Umask(0) // Each container may run as another user.
	if flags.NArg() == 0 {
		return errors.New("usage: emissary -- COMMAND [ARG...]")
	}
	argo, _ := config.ReadArgo() // Only the deadline can be wrong, and that is wait's to enforce.
	if argo.Container == "" {
		// The controller wraps a container that a podSpecPatch adds, but does not name it. It may be the proxy, so it is not gated.
		command := child.NewSupervisor()
		child.Catch(command.Signal)
		return runOnce(command, flags.Args())
	}
	return Run(argo, flags.Args())
}

// Kill is "kill SIGNAL PID", which the controller runs in containers that may have no shell.
func Kill(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: kill SIGNAL PID")
	}
	sig, sigErr := strconv.ParseUint(args[0], 10, 8)
	pid, pidErr := strconv.ParseUint(args[1], 10, 31)
	if sigErr != nil || pidErr != nil || pid == 0 {
		return fmt.Errorf("kill: want a signal's number and a process ID, got %q and %q", args[0], args[1])
	}
	// Said first, because the signal may end the container and this process with it.
	fmt.Printf("sending signal %d to process %d\n", sig, pid)
	if err := syscall.Kill(int(pid), syscall.Signal(sig)); err != nil {
		return fmt.Errorf("kill %d: %w", pid, err)
	}
	return nil
}
