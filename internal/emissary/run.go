package emissary

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/meshwait/meshwait/internal/child"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/sidecars"
)

// Standalone is "run [flags] -- COMMAND [ARG...]": the gate and the shutdown for a pod that Argo did not make.
func Standalone(args []string) error {
	var logging cli.Logging
	flags := pflag.NewFlagSet("run [flags] -- COMMAND [ARG...]", pflag.ContinueOnError)
	flags.SetInterspersed(false)
	logging.Bind(flags)
	keep := flags.Bool("keep-on-failure", false, "leave the sidecars running if the command fails; for restartPolicy OnFailure")
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return nil
	} else if err != nil {
		return err
	}
	if err := logging.Apply(); err != nil {
		return err
	}
	if flags.NArg() == 0 {
		return errors.New("usage: run [flags] -- COMMAND [ARG...]")
	}
	command := child.NewSupervisor()
	child.Catch(command.Signal)
	argo, _ := config.ReadArgo()
	settings, settingsErr := config.Load(config.FromEnvironment(), nil)
	set := sidecars.New(settings, nil, nil)

	// A command that is refused still waits for its proxy, which can only be stopped once it runs.
	err := set.Await(command.Stopped, argo.APIServer, "", nil)
	switch {
	case command.Stopped.Err() != nil:
		err = context.Cause(command.Stopped)
	case settingsErr != nil:
		err = fmt.Errorf("read the settings: %w", settingsErr)
	case err == nil:
		set.Warn(command.Stopped)
		err = runOnce(command, flags.Args())
	}
	if err == nil || !*keep {
		set.Stop(context.Background(), func() {})
	}
	return err
}

func runOnce(command *child.Supervisor, argv []string) error {
	path, err := child.Lookup(argv[0])
	if err != nil {
		return err
	}
	defer command.Finish()
	code, err := command.Run(path, argv[1:], 0, 0)
	if code != 0 {
		return cli.Exit{Code: code}
	}
	return err
}
