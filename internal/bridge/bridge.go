// Package bridge runs meshwait-upstream, the program that links Argo's executor library.
// That library panics and exits in places, and takes long to load, so it gets a process of its own.
package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/kube"
	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/retry"
)

// Verb is a job for the library.
type Verb string

// The verbs. The first four drive an artifact store other than S3.
const (
	Load      Verb = "load"
	Save      Verb = "save"
	List      Verb = "list"
	Delete    Verb = "delete"
	Resource  Verb = "resource"
	Transform Verb = "transform"
	Agent     Verb = "agent"
)

// ReplyFD is where the reply is written, since the library prints to both standard streams.
const ReplyFD = 3

// Process is what every request carries of its caller.
type Process struct {
	Logging    cli.Logging
	Connection kube.Connection
	Settings   config.Settings
}

// Request goes to the program's standard input.
type Request struct {
	Process
	Verb     Verb
	Artifact *wfv1.Artifact
	Template *wfv1.Template
	// Path is an artifact's place on disk, or a resource's manifest.
	Path   string
	Action string
	Keys   []string
	// Stall is how long a driver may move no data.
	Stall    time.Duration
	Sidecars []mesh.Sidecar
}

// Reply is the program's answer.
type Reply struct {
	Error             string
	Class             retry.Class
	NotFound, Refused bool
	Stalled           bool
	Keys              []string
	Outputs           *wfv1.Outputs
}

// Sibling finds a program that is installed beside this one, or else on PATH.
func Sibling(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s must be installed beside this program: %w", name, err)
	}
	return path, nil
}

// Call runs one request. The end of ctx asks the program to stop.
func Call(ctx context.Context, request Request) (reply Reply, err error) {
	program, err := Sibling("meshwait-upstream")
	if err != nil {
		return reply, err
	}
	input, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	replies, out, err := os.Pipe()
	if err != nil {
		return reply, err
	}
	defer func() { _ = replies.Close() }()
	cmd := exec.CommandContext(ctx, program)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(input), os.Stdout, os.Stderr, []*os.File{out}
	cmd.Env = environment()
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	err = cmd.Start()
	_ = out.Close()
	if err != nil {
		return reply, err
	}
	output, _ := io.ReadAll(replies)
	err = cmd.Wait()
	if json.NewDecoder(bytes.NewReader(output)).Decode(&reply) != nil {
		return reply, errors.Join(context.Cause(ctx), fmt.Errorf("the %s step of Argo's library ended without an answer (%v); see the container's log", request.Verb, err)) //nolint:errorlint // It may be nil.
	}
	if reply.Error != "" {
		return reply, retry.Mark(remoteError{reply}, reply.Class)
	}
	return reply, nil
}

// environment drops the library's retry settings: retries have one owner, and a malformed value makes it panic as it loads.
func environment() []string {
	return append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "EXECUTOR_RETRY_BACKOFF_") || strings.HasPrefix(pair, "RETRY_BACKOFF_")
	}), "EXECUTOR_RETRY_BACKOFF_STEPS=1")
}

type remoteError struct{ reply Reply }

func (e remoteError) Error() string { return Redact(e.reply.Error) }

func (e remoteError) Is(target error) bool {
	return (e.reply.NotFound && target == artifacts.ErrNotFound) || (e.reply.Refused && target == syscall.ECONNREFUSED)
}

var (
	urlUser  = regexp.MustCompile(`(\w://)[^/\s"]*@`)
	urlQuery = regexp.MustCompile(`(\w://[^\s"?]*)\?[^\s"]*`)
)

// Redact removes the parts of URLs that hold passwords and signatures.
func Redact(text string) string {
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(text, "$1***@"), "$1?***")
}
