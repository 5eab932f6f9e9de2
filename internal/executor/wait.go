package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/taskresult"
)

// wait is the life of the wait container.
type wait struct {
	*pod
	// terminated ends with the container's SIGTERM. It hurries things along, and cancels no transfer.
	terminated context.Context
	mains      *mains
	report     *taskresult.Reporter
}

// Wait gates the step's commands, saves their outputs, reports them, and stops the sidecars.
func Wait(terminated context.Context, flags Flags) error {
	syscall.Umask(0)
	ctx := context.WithoutCancel(terminated)
	// The template is read before any command runs, since a command could rewrite it.
	p, openErr := open(flags, true)
	gate, gateErr := p.fs.Gate().Take()
	hold, holdErr := p.fs.Hold().Take()
	defer hold.Release(podfs.Farewell{})
	defer p.stopSidecars(ctx)

	w := &wait{pod: p, terminated: terminated, mains: watchMains(terminated, p)}
	err := guard(func() error { return w.prepare(ctx, cmp.Or(openErr, gateErr, holdErr)) })
	verdict := podfs.Verdict{Sidecars: p.sidecars.Known()}
	if err != nil {
		verdict.Refusal = err.Error()
	}
	gate.Release(verdict)

	if p.api == nil {
		<-w.mains.ended.Done()
		return err
	}
	w.report = taskresult.Start(ctx, p.api, p.argo)
	saveErr := guard(func() error { return w.attend(ctx) })
	if errors.Is(err, errMainsEnded) {
		err, saveErr = nil, nil // Their own exit codes say why, and they left nothing to save.
	}
	return errors.Join(cmp.Or(err, saveErr), w.report.Finish(ctx, true))
}

var errMainsEnded = errors.New("the step ended before its sidecars were ready")

// prepare does all that must precede the commands.
func (w *wait) prepare(ctx context.Context, setupErr error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.mains.ended, func() {
		if !w.mains.ranUngated() {
			cancel(errMainsEnded)
		}
	})()
	// A step that is refused still waits for its proxy, which can only be stopped once it runs.
	err := w.awaitSidecars(ctx, func() bool { return w.fs.AllStarted(w.template.Wrapped()) })
	if setupErr != nil {
		return fmt.Errorf("set up the wait container: %w", setupErr)
	}
	if err != nil {
		return err
	}
	return w.loadDeferred(ctx)
}

// attend follows the commands to their end, and saves what they leave.
func (w *wait) attend(ctx context.Context) error {
	go w.reportProgress(w.mains.ended)
	go w.watchWorkflow(w.mains.ended)
	saver := newSaver(w.pod, w.mains, w.report)
	saver.rescueOn(w.terminated)
	return saver.save(ctx, false)
}
