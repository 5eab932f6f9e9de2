package podfs

import (
	"context"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Names below the run directory that Argo fixes.
const (
	BinaryFile   = "argoexec"
	TemplateFile = "template"
	Stdout       = "stdout"
	Combined     = "combined"
)

// StagedParameter names the copy of a parameter's file.
func StagedParameter(file string) string { return path.Join("outputs/parameters", file) }

// StagedArtifact names the archive of an artifact's file or directory.
func StagedArtifact(file string) string {
	return path.Join("outputs/artifacts", strings.TrimSuffix(file, "/")+".tgz")
}

// Template reads the template that init wrote.
func (p FS) Template() ([]byte, error) { return p.read(TemplateFile, 64<<20) }

// TokenFile names the token by which the agent proves itself to a plugin.
func TokenFile(plugin string) string { return path.Join(plugin, "token") }

// WriteToken stores a plugin's token where only the pod's own user and group can read it.
func (p FS) WriteToken(plugin, token string) error {
	if err := p.inRun(func(root *os.Root) error { return root.MkdirAll(plugin, 0o770) }); err != nil {
		return err
	}
	return p.WriteBytes(TokenFile(plugin), 0o440, []byte(token))
}

// Container is the files of one container that runs under an emissary, ours or the stock one.
type Container struct {
	fs   FS
	Name string
}

// Container names a container.
func (p FS) Container(name string) Container { return Container{p, name} }

// File names a file in the container's directory.
func (c Container) File(name string) string { return path.Join("ctr", c.Name, name) }

// MarkStarted makes the container's directory.
func (c Container) MarkStarted() error {
	return c.fs.inRun(func(root *os.Root) error { return root.MkdirAll(c.File(""), 0o777) })
}

// Started reports whether the container's emissary has begun, or a signal is already waiting for it.
func (c Container) Started() bool { return c.fs.Exists(c.File("")) }

// AllStarted reports whether each of the containers has begun.
func (p FS) AllStarted(names []string) bool {
	for _, name := range names {
		if !p.Container(name).Started() {
			return false
		}
	}
	return true
}

// WriteExitCode tells the other containers that the command has ended.
func (c Container) WriteExitCode(code int) error { return c.writeNumber("exitcode", 0o644, code) }

// Signal asks the container's emissary to signal its command.
func (c Container) Signal(sig syscall.Signal) error { return c.writeNumber("signal", 0o666, int(sig)) }

// TakeSignal returns and clears a signal that was asked for.
func (c Container) TakeSignal() (syscall.Signal, bool) {
	n, ok := c.readNumber("signal")
	if ok {
		_ = c.fs.Remove(c.File("signal"))
	}
	return syscall.Signal(n), ok && n > 0
}

func (c Container) writeNumber(name string, mode os.FileMode, n int) error {
	return c.fs.WriteBytes(c.File(name), mode, []byte(strconv.Itoa(n)))
}

func (c Container) readNumber(name string) (int, bool) {
	if !c.fs.Exists(c.File(name)) {
		return 0, false
	}
	data, _ := c.fs.read(c.File(name), 32)
	n, err := strconv.Atoi(strings.TrimSpace(string(data)))
	return n, err == nil
}

// End is how a container's command ended.
type End struct {
	Outcome
	// Stock is set if the container's emissary takes no part in the gate and the hold.
	Stock bool
	// Killed is set if the container died without a word.
	Killed bool
}

// Await waits for the container's command to end. It fails only if ctx ends.
func (c Container) Await(ctx context.Context) (End, error) {
	var end End
	err := Poll(ctx, func() bool {
		// The latch is made before the exit code, so look in the other order.
		ended := c.fs.Exists(c.File("exitcode"))
		end.Stock = !c.Ended().Exists()
		return ended || !end.Stock
	})
	if err != nil {
		return end, err
	}
	if end.Stock {
		// The stock emissary creates the file and then writes to it, which a full disk may forbid.
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = Poll(brief, func() (ok bool) { end.Code, ok = c.readNumber("exitcode"); return ok })
		end.Ran = true
		return end, nil
	}
	outcome, ok, err := c.Ended().Await(ctx)
	if !ok {
		outcome = Outcome{Code: 128 + int(syscall.SIGKILL), Ran: true}
	}
	return End{Outcome: outcome, Killed: !ok}, err
}

// Poll waits for done: closely at first, when most things happen, and cheaply later.
func Poll(ctx context.Context, done func() bool) error {
	for pause := time.Millisecond; !done(); pause = min(pause+pause/4, 50*time.Millisecond) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}
