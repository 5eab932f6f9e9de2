package emissary

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/handover"
	"github.com/meshwait/meshwait/internal/podfs"
)

// conclude makes the outputs available, announces the command's end, and keeps the container alive
// for as long as its exit would make the controller kill the proxy.
// It returns an error for faults that nobody else would report.
func (e *emissary) conclude(outcome podfs.Outcome) error {
	e.busy.Release(podfs.Farewell{})
	withWait := e.fs.Hold().Exists()
	holds := e.isMain() && (outcome.Code != 0 || e.isLast())

	e.stageParameters()
	var server *handover.Server
	if withWait && holds && e.evicted.Err() == nil {
		server = e.serveArtifacts()
	}
	if outcome.Serving = server != nil; !outcome.Serving {
		e.stageArtifacts(nil)
	}
	exitCodeErr := e.self.WriteExitCode(outcome.Code)
	outcome.Faults = maps.Clone(e.faults)
	e.ended.Release(outcome)

	switch {
	case holds && withWait:
		e.hold(server)
	case holds && !e.template.HasWait():
		e.stopSidecars()
	}
	if withWait {
		return nil
	}
	errs := []error{exitCodeErr}
	for _, name := range slices.Sorted(maps.Keys(e.faults)) {
		errs = append(errs, errors.New(e.faults[name]))
	}
	return errors.Join(errs...)
}

// isLast is asked after this container's own latch is released, so of two that end together at least one sees both.
func (e *emissary) isLast() bool {
	return !slices.ContainsFunc(e.template.Mains(), func(name string) bool {
		return name != e.self.Name && !e.fs.Container(name).Busy().Released()
	})
}

func (e *emissary) hold(server *handover.Server) {
	_, finished, err := e.fs.Hold().Await(e.evicted)
	switch {
	case err != nil && server != nil:
		e.stageArtifacts(server.Close())
	case err == nil && !finished:
		logrus.Warn("the wait container died, so outputs may not have been saved")
		if err := e.closeTaskResult(); err != nil {
			logrus.Warnf("%v; the controller may take minutes to give up on it", err)
		}
		e.stopSidecars()
	}
}

// stopSidecars does wait's last job in a pod that has none.
func (e *emissary) stopSidecars() {
	e.sidecars.Stop(context.Background(), func() {
		e.fs.AwaitStarted(e.evicted, slices.Concat(e.template.Mains(), e.sidecars.Bystanders()), e.argo.Grace+time.Second)
	})
}
