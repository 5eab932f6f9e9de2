// Command meshwait-emissary is the part of meshwait that is copied into every pod, as /var/run/argo/argoexec.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/emissary"
	"github.com/meshwait/meshwait/internal/podfs"
)

func main() {
	os.Exit(cli.Conclude(run(os.Args[1:]), podfs.FS{Root: os.Getenv(config.RootVariable)}.WriteTermination))
}

func run(args []string) error {
	if len(args) == 0 {
		return errors.New("usage: run -- COMMAND, emissary -- COMMAND, kill SIGNAL PID, or version")
	}
	switch args[0] {
	case "emissary":
		return emissary.Command(args[1:])
	case "run":
		return emissary.Standalone(args[1:])
	case "kill":
		return emissary.Kill(args[1:])
	case "version":
		fmt.Println(cli.Version())
		return nil
	}
	return fmt.Errorf("meshwait's emissary has no command %q; if the workflow uses artifact plugins, run it on the stock executor", args[0])
}
