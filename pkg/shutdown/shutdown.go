// Package shutdown stops a pod's sidecars and confirms that they went.
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/meshwait/meshwait/pkg/mesh"
)

const (
	// DefaultTimeout applies where Stopper.Timeout is zero.
	DefaultTimeout = 10 * time.Second
	interval       = 20 * time.Millisecond
	resendAfter    = 200 * time.Millisecond
	callTimeout    = 2 * time.Second
)

// Stopper stops sidecars. The zero value is usable.
type Stopper struct {
	Pod mesh.Pod
	// Timeout bounds the wait for each sidecar.
	Timeout time.Duration
}

// Stop tells each sidecar to quit, mesh proxies last, and waits until its port closes.
// It leaves native sidecars, and those with no quit endpoint, alone.
// Close your own connections first: Linkerd stays for as long as one is open.
func (s Stopper) Stop(ctx context.Context, sidecars []mesh.Sidecar) error {
	errs := make([]error, len(sidecars))
	for _, meshes := range []bool{false, true} {
		var wg sync.WaitGroup
		for i, sidecar := range sidecars {
			if sidecar.Mesh == meshes && Stoppable(sidecar) {
				wg.Go(func() {
					if err := s.stop(ctx, sidecar); err != nil {
						errs[i] = fmt.Errorf("stop %s: %w", sidecar, err)
					}
				})
			}
		}
		wg.Wait()
	}
	return errors.Join(errs...)
}

// Stoppable reports whether Stop would tell the sidecar to quit.
func Stoppable(sidecar mesh.Sidecar) bool { return sidecar.Quit != "" && !sidecar.Native }

// Check reports, without stopping anything, the sidecars that say that their quit endpoint is off.
func (s Stopper) Check(ctx context.Context, sidecars []mesh.Sidecar) error {
	var errs []error
	for _, sidecar := range sidecars {
		kind := sidecar.Kind()
		if !Stoppable(sidecar) || kind.QuitOff == "" {
			continue
		}
		answer, err := mesh.Call(ctx, http.MethodGet, s.Pod.URL(kind.QuitSwitch), nil, callTimeout)
		if err == nil && answer.OK() && strings.Contains(answer.Body, kind.QuitOff) {
			errs = append(errs, fmt.Errorf("%s cannot be stopped: its shutdown endpoint is off; %s", sidecar, kind.Enable))
		}
	}
	return errors.Join(errs...)
}

func (s Stopper) stop(ctx context.Context, sidecar mesh.Sidecar) error {
	if s.Timeout == 0 {
		s.Timeout = DefaultTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	kind, address := sidecar.Kind(), mesh.Address(sidecar.Quit)
	var state error
	for accepted, vouched := false, !sidecar.Inferred || kind.QuitPort.Port == 0; ; {
		if mesh.Dial(ctx, address) == mesh.Refused {
			if state == nil && sidecar.Listening(ctx) {
				return withAdvice(fmt.Errorf("nothing listens at %s", sidecar.Quit), kind)
			}
			return nil
		}
		pause := interval
		if vouched = vouched || s.Pod.Matches(ctx, kind.QuitPort); !vouched {
			if state != nil { // A second look, in case the first met the sidecar on its way out.
				return withAdvice(state, kind)
			}
			state, pause = fmt.Errorf("%s does not answer as %s does, so it got no POST", address, sidecar), resendAfter
		} else if !accepted {
			answer, err := mesh.Call(ctx, http.MethodPost, sidecar.Quit, token(kind), callTimeout)
			switch {
			case err != nil: // The sidecar may have gone before its reply; the next dial tells.
				state, pause = fmt.Errorf("POST %s: %w", sidecar.Quit, err), resendAfter
			case answer.OK() && kind.Lingers:
				return nil
			case answer.OK():
				state, accepted = fmt.Errorf("it accepted POST %s but still listens after %s", sidecar.Quit, s.Timeout), true
			case answer.Status < http.StatusInternalServerError:
				return withAdvice(fmt.Errorf("its shutdown endpoint is off (POST %s: %s)", sidecar.Quit, answer), kind)
			default:
				state, pause = fmt.Errorf("POST %s: %s", sidecar.Quit, answer), resendAfter
			}
		}
		select {
		case <-ctx.Done():
			return state
		case <-time.After(pause):
		}
	}
}

func withAdvice(err error, kind mesh.Kind) error {
	if kind.Enable == "" {
		return err
	}
	return fmt.Errorf("%w; %s", err, kind.Enable)
}

func token(kind mesh.Kind) http.Header {
	header := http.Header{}
	if value := strings.TrimSpace(os.Getenv(kind.TokenEnv)); value != "" {
		header.Set(kind.TokenHeader, value)
	}
	return header
}
