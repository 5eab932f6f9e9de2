package emissary

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/meshwait/meshwait/internal/podfs"
)

// The kubelet starts wait before any wrapped container, so it shows itself within moments or is not meshwait.
const (
	waitShowsWithin = 2 * time.Second
	// With deferred inputs there is no going on without it, so it gets longer.
	waitIsNeededWithin = 30 * time.Second
)

// awaitTurn waits for the gate and for the container's dependencies.
func (e *emissary) awaitTurn() error {
	ctx, await := e.command.Stopped, e.awaitGate
	if e.isAwaited() {
		await = e.awaitMesh
	}
	if err := await(ctx); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
	for _, name := range e.template.Find(e.self.Name).Dependencies {
		end, err := e.fs.Container(name).Await(ctx)
		if err != nil {
			return err
		}
		if end.Code != 0 {
			return fmt.Errorf("dependency %q exited with non-zero code: %d", name, end.Code)
		}
	}
	return nil
}

// isAwaited reports whether the gate is waiting for this very container.
func (e *emissary) isAwaited() bool { return !e.isMain() && e.sidecars.Includes(e.self.Name) }

func (e *emissary) awaitMesh(ctx context.Context) error {
	if ahead := e.sidecars.Ahead(e.self.Name); ahead != nil {
		return ahead.Await(ctx, e.argo.APIServer, "", e.allStarted)
	}
	return nil
}

func (e *emissary) allStarted() bool { return e.fs.AllStarted(e.template.Wrapped()) }

// awaitGate takes wait's verdict, and reaches its own where there is no wait to give one.
func (e *emissary) awaitGate(ctx context.Context) error {
	if e.template.HasWait() && e.waitShows(ctx) {
		verdict, alive, err := e.fs.Gate().Await(ctx)
		if err != nil {
			return err
		}
		if alive {
			e.sidecars.Learn(verdict.Sidecars)
			if verdict.Refusal != "" {
				return errors.New(verdict.Refusal)
			}
			return nil
		}
	}
	if len(e.plan.Deferred) > 0 {
		return fmt.Errorf("inputs %s were left for the wait container to load, but it died or does not run the meshwait image",
			strings.Join(e.plan.Deferred, ", "))
	}
	if err := e.sidecars.Await(ctx, e.argo.APIServer, "", e.allStarted); err != nil {
		return err
	}
	if e.isMain() {
		e.sidecars.Warn(ctx)
	}
	return nil
}

func (e *emissary) waitShows(ctx context.Context) bool {
	limit := waitShowsWithin
	if len(e.plan.Deferred) > 0 {
		limit = waitIsNeededWithin
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return podfs.Poll(ctx, e.fs.Hold().Exists) == nil
}
