package emissary

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/spf13/pflag"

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
	argo, _ := config.ReadArgo() // Only the deadline can be wrong, and that is wait's to enforce.
	if argo.Container == "" {
		return errors.New("ARGO_CONTAINER_NAME is not set: the emissary runs only in a pod made by the workflow controller")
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
