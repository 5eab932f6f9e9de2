// Command meshwait-upstream runs Argo's executor library for meshwait: resource, data and agent steps, and every store but S3.
package main

import (
	"os"
	"syscall"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/upstream"
)

func main() {
	syscall.CloseOnExec(bridge.ReplyFD)
	os.Exit(cli.Conclude(upstream.Serve(os.Stdin, os.NewFile(bridge.ReplyFD, "reply")), func(string) {}))
}
