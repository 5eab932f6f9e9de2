// Package readiness finds a pod's sidecars and waits until they are ready.
package readiness

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/meshwait/meshwait/pkg/mesh"
)

const (
	// DefaultTimeout applies where Gate.Timeout is zero.
	DefaultTimeout = 5 * time.Minute
	interval       = 20 * time.Millisecond
	probeTimeout   = 2 * time.Second
)

// Gate says what to wait for. The zero value waits for an Istio or Linkerd proxy that already listens.
type Gate struct {
	Pod mesh.Pod
	// Sidecars are known to be in the pod.
	Sidecars []mesh.Sidecar
	// NoProbe turns off the search for a mesh proxy.
	NoProbe bool
	// API and Store are host:port pairs that the caller would use anyway.
	// Their refusal betrays a proxy that has not started yet.
	API, Store string
	Timeout    time.Duration
	// Started, if set, holds the clock back until it is true or a proxy shows itself,
	// so that a slow image pull ahead of the proxy does not count.
	Started func() bool
}

// Wait returns once every sidecar is ready, and at once if there is none.
// It returns the sidecars that it found with an error too, so that they can be stopped.
func (g Gate) Wait(ctx context.Context) ([]mesh.Sidecar, error) {
	if g.Timeout == 0 {
		g.Timeout = DefaultTimeout
	}
	s := search{Gate: g}
	var since time.Time
	for {
		pending := s.look(ctx)
		if ctx.Err() != nil {
			return s.Sidecars, context.Cause(ctx)
		}
		if pending == "" {
			return s.Sidecars, nil
		}
		if since.IsZero() && (g.Started == nil || s.proxyAnswered || g.Started()) {
			since = time.Now()
		}
		if !since.IsZero() && time.Since(since) >= g.Timeout {
			if s.searching() {
				s.Sidecars = mesh.Merge(s.Sidecars, g.Pod.ProbeQuitPorts(ctx))
			}
			return s.Sidecars, fmt.Errorf("not ready after %s: %s", g.Timeout, pending)
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}

type search struct {
	Gate
	ready         []string
	proxyAnswered bool
}

func (s *search) searching() bool { return !s.NoProbe && !mesh.HasMesh(s.Sidecars) }

// look describes the first thing that is not ready, or returns "".
func (s *search) look(ctx context.Context) string {
	if s.searching() {
		s.Sidecars = mesh.Merge(s.Sidecars, s.Pod.Probe(ctx))
	}
	if s.searching() {
		// With a probe on each side of the dial, only a proxy that both starts and exits between them passes for no mesh.
		cutoff := mesh.Cutoff(ctx, s.API, s.Store)
		s.Sidecars = mesh.Merge(s.Sidecars, s.Pod.Probe(ctx))
		if cutoff != "" && s.searching() {
			return fmt.Sprintf("%s refuses connections, as it does while a mesh proxy is missing, and no proxy answers: %s",
				cutoff, s.candidates(ctx))
		}
	}
	for _, sidecar := range s.Sidecars {
		if sidecar.Ready == "" || slices.Contains(s.ready, sidecar.Name) {
			continue
		}
		answer, err := mesh.Call(ctx, http.MethodGet, sidecar.Ready, nil, probeTimeout)
		if sidecar.AlsoReady != "" && (err != nil || !answer.OK()) {
			if other, otherErr := mesh.Call(ctx, http.MethodGet, sidecar.AlsoReady, nil, probeTimeout); otherErr == nil && (err != nil || other.OK()) {
				answer, err, sidecar.Ready = other, nil, sidecar.AlsoReady
			}
		}
		s.proxyAnswered = s.proxyAnswered || (err == nil && sidecar.Mesh)
		if err != nil || !answer.OK() {
			return fmt.Sprintf("%s: %s; see that container's log", sidecar, describe(sidecar.Ready, answer, err))
		}
		s.ready = append(s.ready, sidecar.Name)
	}
	return ""
}

func (s *search) candidates(ctx context.Context) (text string) {
	for _, kind := range mesh.Kinds {
		if target := s.Pod.URL(kind.ReadyPort.Endpoint); target != "" {
			if text != "" {
				text += "; "
			}
			answer, err := mesh.Call(ctx, http.MethodGet, target, nil, interval)
			text += describe(target, answer, err)
		}
	}
	return text
}

func describe(target string, answer mesh.Answer, err error) string {
	if err != nil {
		return fmt.Sprintf("GET %s: %v", target, err)
	}
	return fmt.Sprintf("GET %s: %s", target, answer)
}
