// Package sidecars follows one pod's sidecars from detection to shutdown.
package sidecars

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/readiness"
	"github.com/meshwait/meshwait/pkg/retry"
	"github.com/meshwait/meshwait/pkg/shutdown"
)

// patience is how long calls are still retried once the proxy looks lost.
const patience = 2 * time.Second

// Set is the sidecars of a pod, as far as they are known. It is safe for concurrent use.
type Set struct {
	settings config.Settings
	declared []string

	mu        sync.Mutex
	known     []mesh.Sidecar
	timedOut  bool
	lostSince time.Time
}

// New gathers what is known without a probe. declared names the template's own sidecar containers,
// and native the proxies that answered during init.
func New(settings config.Settings, declared []string, native []mesh.Sidecar) *Set {
	s := &Set{settings: settings, declared: declared}
	if settings.NoSidecars {
		return s
	}
	s.known = mesh.Merge(settings.Sidecars, settings.Pod.Injected())
	for _, kind := range mesh.Kinds {
		if kind.Container != "" && slices.Contains(declared, kind.Container) {
			s.Learn([]mesh.Sidecar{settings.Pod.Infer(kind)})
		}
	}
	s.Learn(native)
	return s
}

// FindNative lists the proxies that answer now. In an init container, only a native sidecar can.
func FindNative(ctx context.Context, settings config.Settings) []mesh.Sidecar {
	if settings.NoSidecars {
		return nil
	}
	found := settings.Pod.Probe(ctx)
	for _, sidecar := range mesh.Merge(settings.Sidecars, settings.Pod.Injected()) {
		if sidecar.Listening(ctx) || mesh.Dial(ctx, mesh.Address(sidecar.Quit)) == mesh.Connected {
			found = mesh.Merge(found, []mesh.Sidecar{sidecar})
		}
	}
	for i := range found {
		found[i].Native = true
	}
	return found
}

// Learn adds sidecars that were found elsewhere.
func (s *Set) Learn(more []mesh.Sidecar) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = mesh.Merge(s.known, more)
}

// Probe looks once for a mesh proxy, unless one is known.
func (s *Set) Probe(ctx context.Context) {
	if !s.settings.NoSidecars && !mesh.HasMesh(s.Known()) {
		s.Learn(s.settings.Pod.Probe(ctx))
	}
}

// Known lists the sidecars found so far.
func (s *Set) Known() []mesh.Sidecar {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.known)
}

// HasClassicMesh reports whether the pod's traffic depends on a proxy that Kubernetes does not start first and stop last.
func (s *Set) HasClassicMesh() bool {
	return slices.ContainsFunc(s.Known(), func(sidecar mesh.Sidecar) bool { return sidecar.Mesh && !sidecar.Native })
}

// Includes reports whether a container is one of the sidecars that the step waits for.
func (s *Set) Includes(container string) bool {
	return slices.ContainsFunc(s.Known(), named(container))
}

func named(container string) func(mesh.Sidecar) bool {
	return func(sidecar mesh.Sidecar) bool { return sidecar.Container == container || sidecar.Name == container }
}

// Ahead returns the sidecars that must be ready before one of their own number may start, or nil if it need not wait.
// One that the user described may be what carries the pod's traffic, so only a known client waits, and only for the mesh.
func (s *Set) Ahead(container string) *Set {
	known := s.Known()
	if i := slices.IndexFunc(known, named(container)); i < 0 || !known[i].Kind().Client {
		return nil
	}
	return &Set{settings: s.settings, known: slices.DeleteFunc(known, func(sidecar mesh.Sidecar) bool { return !sidecar.Mesh })}
}

// Bystanders names the template's other sidecars, which may need the network until they end.
func (s *Set) Bystanders() []string { return slices.DeleteFunc(slices.Clone(s.declared), s.Includes) }

// Await waits until every sidecar is ready. See readiness.Gate for api, store and started.
func (s *Set) Await(ctx context.Context, api, store string, started func() bool) error {
	begun := time.Now()
	found, err := readiness.Gate{
		Pod: s.settings.Pod, Sidecars: s.Known(), NoProbe: s.settings.NoSidecars,
		API: api, Store: store, Timeout: s.settings.ReadyTimeout, Started: started,
	}.Wait(ctx)
	s.Learn(found)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timedOut = true
		return fmt.Errorf("wait for sidecars (MESHWAIT_READY_TIMEOUT): %w", err)
	}
	if len(found) > 0 {
		logrus.Infof("%v ready after %s", found, time.Since(begun).Round(time.Millisecond))
	}
	return nil
}

// Warn says now what would keep the pod from ending later.
func (s *Set) Warn(ctx context.Context) {
	if err := s.stopper().Check(ctx, s.Known()); err != nil {
		logrus.Warn(err)
	}
}

// Policy is the retry policy for calls that go through these sidecars.
func (s *Set) Policy(argo config.Argo) retry.Policy {
	return retry.Policy{
		Budget: s.settings.RetryTimeout, Also: argo.TransientPattern, Hopeless: s.hopeless,
		Notify: func(operation string, cause error, delay time.Duration) {
			logrus.Warnf("%s: %v; trying again in %s", operation, cause, delay.Round(time.Millisecond))
		},
	}
}

// hopeless tests for a proxy that never came, or is gone: a classic one is never restarted.
func (s *Set) hopeless(cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	reason := s.lost(cause)
	if reason == nil {
		return nil
	}
	if s.lostSince.IsZero() {
		s.lostSince = time.Now()
	}
	if time.Since(s.lostSince) < patience {
		return nil
	}
	return reason
}

func (s *Set) lost(cause error) error {
	if s.timedOut {
		return errors.New("the sidecars never became ready")
	}
	if !errors.Is(cause, syscall.ECONNREFUSED) {
		return nil
	}
	for _, sidecar := range s.known {
		if sidecar.Mesh && !sidecar.Native && sidecar.Gone(context.Background()) {
			return fmt.Errorf("%s has exited, and the pod has no network without it", sidecar)
		}
	}
	return nil
}

// Stop looks once more, for a proxy that came late, and stops what it should. It calls first only if there is something to stop.
// A failure is only a warning: the step's result stands, and the controller may yet signal the sidecar.
func (s *Set) Stop(ctx context.Context, first func()) {
	s.Probe(ctx)
	stoppable := slices.DeleteFunc(s.Known(), func(sidecar mesh.Sidecar) bool { return !shutdown.Stoppable(sidecar) })
	if len(stoppable) == 0 {
		return
	}
	first()
	if err := s.stopper().Stop(ctx, stoppable); err != nil {
		logrus.Warnf("%v; the pod runs until something else stops it", err)
		return
	}
	logrus.Infof("%v stopped", stoppable)
}

func (s *Set) stopper() shutdown.Stopper {
	return shutdown.Stopper{Pod: s.settings.Pod, Timeout: s.settings.QuitTimeout}
}
