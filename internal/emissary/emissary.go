// Package emissary runs the user's command: behind the gate at its start, and under the hold at its end.
package emissary

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/child"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/sidecars"
	"github.com/meshwait/meshwait/internal/template"
)

const (
	signalFilePoll = 200 * time.Millisecond
	// sidecarStartup lets a sidecar install its signal handlers beside a main that ends at once.
	sidecarStartup = 2 * time.Second
)

type emissary struct {
	argo     config.Argo
	fs       podfs.FS
	self     podfs.Container
	template template.Template
	plan     podfs.Plan
	sidecars *sidecars.Set
	command  *child.Supervisor
	faults   podfs.Faults

	busy, alive *podfs.Held[podfs.Farewell]
	ended       *podfs.Held[podfs.Outcome]

	// evicted ends when the container itself is told to stop, after which a SIGKILL may come at any time.
	evicted context.Context
	killed  context.Context
}

// Run runs argv in this container. The error is a cli.Exit with the code that the container must end with.
func Run(argo config.Argo, argv []string) error {
	fs := podfs.FS{Root: argo.Root}
	e := &emissary{argo: argo, fs: fs, self: fs.Container(argo.Container), command: child.NewSupervisor(), faults: podfs.Faults{}}
	e.listen()
	defer func() { e.alive.Release(podfs.Farewell{Faults: e.faults}) }()

	code, err := 0, cmp.Or(e.join(), e.load())
	if err == nil {
		code, err = e.execute(argv)
	}
	outcome := podfs.Outcome{Code: code, Ran: err == nil}
	if err != nil {
		outcome.Code = cli.OwnError
	}
	conclusion := e.conclude(outcome)
	if err != nil {
		return err
	}
	if code != 0 {
		return cli.Exit{Code: code}
	}
	return conclusion
}

// listen forwards the container's signals, and those that other containers ask for.
func (e *emissary) listen() {
	var evict, kill context.CancelFunc
	e.evicted, evict = context.WithCancel(context.Background())
	e.killed, kill = context.WithCancel(context.Background())
	child.Catch(func(sig syscall.Signal) {
		// After the command, an image's own choice of stop signal counts too.
		harmless := sig == syscall.SIGPIPE || sig == syscall.SIGWINCH || sig == syscall.SIGCONT
		if child.Stops(sig) || (!harmless && e.self.Busy().Released()) {
			evict()
		}
		e.command.Signal(sig)
	})
	go func() {
		for range time.Tick(signalFilePoll) {
			sig, ok := e.self.TakeSignal()
			switch {
			case sig == podfs.Dismiss:
				evict()
			case ok:
				e.command.Signal(sig)
			}
			if sig == syscall.SIGKILL {
				kill()
			}
		}
	}()
}

// join takes this container's latches before it shows as started, so that wait never mistakes it for the stock emissary.
func (e *emissary) join() error {
	var errs [3]error
	e.alive, errs[0] = e.self.Alive().Take()
	e.busy, errs[1] = e.self.Busy().Take()
	e.ended, errs[2] = e.self.Ended().Take()
	return cmp.Or(e.self.MarkStarted(), errs[0], errs[1], errs[2])
}

func (e *emissary) load() error {
	data, templateErr := e.fs.Template()
	if templateErr == nil {
		e.template, templateErr = template.Parse(data)
	}
	var planErr error
	e.plan, planErr = e.fs.Plan()
	// Init has already refused bad settings, and main's own variables are not ours to judge.
	settings, _ := config.Load(config.FromEnvironment().Over(e.plan.Settings), e.template.Metadata.Annotations)
	e.sidecars = sidecars.New(settings, e.template.SidecarNames(), e.plan.Native)
	return cmp.Or(templateErr, planErr)
}

func (e *emissary) isMain() bool { return slices.Contains(e.template.Mains(), e.self.Name) }

// execute returns an error only if the command never ran.
func (e *emissary) execute(argv []string) (int, error) {
	args, err := e.arguments(argv[1:])
	if err != nil {
		return 0, err
	}
	retries, pause, err := e.template.Retries()
	if err != nil {
		return 0, err
	}
	if err := e.awaitTurn(); err != nil {
		return 0, err
	}
	if !e.isMain() {
		go e.followMains()
	}
	path, err := child.Lookup(argv[0])
	if err != nil {
		return 0, err
	}
	e.pause(e.argo.PauseBefore, "before")
	closeLogs, err := e.capture()
	if err != nil {
		return 0, err
	}
	defer closeLogs()
	defer e.command.Finish()
	defer e.pause(e.argo.PauseAfter, "after")
	return e.command.Run(path, args, retries, pause)
}

// pause ignores every signal but the SIGKILL that wait asks for, or a terminated step would never end.
func (e *emissary) pause(wanted bool, marker string) {
	if wanted {
		logrus.Infof("paused until %s exists", e.fs.Path(podfs.RunDir, e.self.File(marker)))
		_ = podfs.Poll(e.killed, func() bool { return e.fs.Exists(e.self.File(marker)) })
	}
}

// followMains ends a template's sidecar with the mains, or a declared proxy once nobody needs it.
func (e *emissary) followMains() {
	ctx := context.Background()
	time.Sleep(sidecarStartup)
	for _, name := range e.template.Mains() {
		_, _ = e.fs.Container(name).Await(ctx)
	}
	if e.isAwaited() {
		for _, name := range e.template.Mains() {
			_, _, _ = e.fs.Container(name).Alive().Await(ctx)
		}
		_, _, _ = e.fs.Hold().Await(ctx)
	}
	e.command.Signal(syscall.SIGTERM)
	time.Sleep(e.argo.Grace)
	e.command.Signal(syscall.SIGKILL)
}
