// Command meshwait is an executor for Argo Workflows that waits for a service mesh's proxy, and stops it.
// The image installs it as argoexec.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/podfs"
)

func main() {
	// The handler is never removed: the controller signals again and again, up to the last moment.
	terminated, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := newRoot().ExecuteContext(terminated)
	os.Exit(cli.Conclude(err, podfs.FS{Root: os.Getenv(config.RootVariable)}.WriteTermination))
}
