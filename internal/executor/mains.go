package executor

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/podfs"
)

const (
	// failFastAfter lets the dependants of a failed member say so, before the rest are signalled.
	failFastAfter = time.Second
	// killTakes bounds the wait after SIGKILL. Only an emissary that is dead without our knowing needs it.
	killTakes = 10 * time.Second
)

// mains follows the step's main containers.
type mains struct {
	pod *pod
	// ended ends when no command is running or will run.
	ended   context.Context
	abandon context.CancelFunc
	halting sync.Once

	mu   sync.Mutex
	ends map[string]podfs.End
}

func watchMains(terminated context.Context, p *pod) *mains {
	m := &mains{pod: p, ends: map[string]podfs.End{}}
	m.ended, m.abandon = context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, name := range p.template.Mains() {
		running.Go(func() { m.follow(terminated, p.fs.Container(name)) })
	}
	go func() {
		running.Wait()
		m.abandon()
	}()
	// Whoever signalled this container has signalled the others too, but cannot SIGKILL a first process from inside.
	context.AfterFunc(terminated, m.killAfterGrace)
	if deadline := p.argo.Deadline; !deadline.IsZero() {
		time.AfterFunc(time.Until(deadline), func() { m.halt("Step exceeded its deadline") })
	}
	return m
}

func (m *mains) follow(terminated context.Context, c podfs.Container) {
	if podfs.Poll(terminated, c.Started) != nil && !c.Started() {
		return // The pod is ending, and this container never began.
	}
	end, err := c.Await(m.ended)
	if err != nil {
		return
	}
	m.mu.Lock()
	m.ends[c.Name] = end
	m.mu.Unlock()
	// The controller would stop the other members, but does not see this one's failure while it holds.
	if end.Code != 0 && !end.Stock {
		time.AfterFunc(failFastAfter, func() { m.halt("") })
	}
}

// halt asks the commands to stop, and makes them after the grace period. A reason becomes this container's message.
func (m *mains) halt(reason string) {
	if m.ended.Err() != nil {
		return
	}
	m.halting.Do(func() {
		if reason != "" {
			logrus.Info(reason)
			m.pod.fs.WriteTermination(reason)
		}
		m.signal(syscall.SIGTERM)
		go m.killAfterGrace()
	})
}

func (m *mains) killAfterGrace() {
	if m.outlast(m.pod.argo.Grace) {
		m.signal(syscall.SIGKILL)
		if m.outlast(killTakes) && !m.anyStaging() {
			m.abandon()
		}
	}
}

// anyStaging reports whether an emissary of ours is alive. It will end by itself, though staging may take it long.
func (m *mains) anyStaging() bool {
	for _, name := range m.pod.template.Mains() {
		if latch := m.pod.fs.Container(name).Ended(); latch.Exists() && !latch.Released() {
			return true
		}
	}
	return false
}

// outlast reports whether a command is still running after d.
func (m *mains) outlast(d time.Duration) bool {
	select {
	case <-m.ended.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (m *mains) signal(sig syscall.Signal) {
	for _, name := range m.pod.template.Mains() {
		if _, ended := m.end(name); !ended {
			// A container that has yet to start finds the signal when it does.
			if err := m.pod.fs.Container(name).Signal(sig); err != nil {
				logrus.Warnf("signal %s: %v", name, err)
			}
		}
	}
}

func (m *mains) end(name string) (podfs.End, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	end, ok := m.ends[name]
	return end, ok
}

// ranUngated reports whether a command ran that the gate did not hold, whose outputs still need the proxy.
func (m *mains) ranUngated() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, end := range m.ends {
		if end.Ran && !end.Killed {
			return true
		}
	}
	return false
}
