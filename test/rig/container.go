package rig

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Patience is how long a container may run before the rig calls it hung.
const Patience = 2 * time.Minute

// Hung is the exit code of a container that outlasted Patience.
const Hung = -1

// Container is a process that stands in for one.
type Container struct {
	Name string
	cmd  *exec.Cmd
	log  string
	done chan struct{}
	code int
}

// Start runs a program as a container of the pod.
func (p *Pod) Start(name string, env []string, program string, args ...string) *Container {
	return p.StartWith(name, env, func(*exec.Cmd) {}, program, args...)
}

// StartWith lets the caller change the command first, to give it a terminal for instance.
func (p *Pod) StartWith(name string, env []string, adjust func(*exec.Cmd), program string, args ...string) *Container {
	c := &Container{Name: name, log: filepath.Join(p.Dir, name+".log"), done: make(chan struct{})}
	log, err := os.Create(c.log)
	if err != nil {
		panic(err)
	}
	defer func() { _ = log.Close() }()
	c.cmd = exec.Command(program, args...)
	c.cmd.Env = slices.Concat(p.Env, env, []string{"ARGO_CONTAINER_NAME=" + name})
	c.cmd.Dir, c.cmd.Stdout, c.cmd.Stderr = p.FS(), log, log
	adjust(c.cmd)
	if err := c.cmd.Start(); err != nil {
		panic(err)
	}
	p.mu.Lock()
	p.containers[name] = c
	p.mu.Unlock()
	go func() {
		hung := time.AfterFunc(Patience, c.Kill)
		_ = c.cmd.Wait()
		status := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
		switch c.code = status.ExitStatus(); {
		case !hung.Stop():
			c.code = Hung
		case status.Signaled():
			c.code = 128 + int(status.Signal())
		}
		p.Note(name + " exited")
		close(c.done)
	}()
	return c
}

func (p *Pod) all() []*Container {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.SortedFunc(maps.Values(p.containers), func(a, b *Container) int { return strings.Compare(a.Name, b.Name) })
}

// Wait returns the exit code.
func (c *Container) Wait() int {
	<-c.done
	return c.code
}

// Running reports whether the process has not exited yet.
func (c *Container) Running() bool {
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// Signal signals the container's first process.
func (c *Container) Signal(sig syscall.Signal) { _ = c.cmd.Process.Signal(sig) }

// Kill ends the first process and, as the end of a real container would, the command that it started.
func (c *Container) Kill() {
	if c.cmd.Process.Signal(syscall.SIGSTOP) != nil {
		return
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", c.cmd.Process.Pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(field); err == nil {
				_ = syscall.Kill(-pid, syscall.SIGKILL)
			}
		}
	}
	_ = c.cmd.Process.Kill()
}

// PID is the first process's ID.
func (c *Container) PID() int { return c.cmd.Process.Pid }

// Output returns what the container has printed.
func (c *Container) Output() string {
	data, _ := os.ReadFile(c.log)
	return string(data)
}
