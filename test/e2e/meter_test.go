//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// meter times containers by containerd's events, since Kubernetes reports whole seconds, and samples memory and CPU.
type meter struct {
	mu    sync.Mutex
	lives map[string]*life
	cpu   []cpuReading
}

type cpuReading struct {
	at          time.Time
	idle, total int64
}

type life struct {
	pid             int
	started, exited time.Time
	memory          []memoryReading
}

type memoryReading struct {
	at   time.Time
	peak int64
}

var (
	taskEvent = regexp.MustCompile(`^(.* UTC) k8s.io /tasks/(start|exit) (.*)`)
	highWater = regexp.MustCompile(`(?s)^Name:\s+argoexec.*VmHWM:\s+(\d+) kB`)
)

func startMeter(b *testing.B) *meter {
	m := &meter{lives: map[string]*life{}}
	cmd := exec.CommandContext(b.Context(), "ctr", "-n", "k8s.io", "events")
	events, err := cmd.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, cmd.Start())
	go func() {
		for lines := bufio.NewScanner(events); lines.Scan(); {
			m.note(lines.Text())
		}
		_ = cmd.Wait()
	}()
	go func() {
		for tick := time.Tick(25 * time.Millisecond); b.Context().Err() == nil; <-tick {
			m.sample()
		}
	}()
	return m
}

func (m *meter) note(line string) {
	match := taskEvent.FindStringSubmatch(line)
	var task struct {
		Container string `json:"container_id"`
		PID       int
	}
	if match == nil || json.Unmarshal([]byte(match[3]), &task) != nil {
		return
	}
	at, _ := time.Parse("2006-01-02 15:04:05.999999999 -0700 MST", match[1])
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.lives[task.Container]; match[2] == "start" {
		m.lives[task.Container] = &life{pid: task.PID, started: at}
	} else if l != nil && l.pid == task.PID {
		l.exited = at
	}
}

func (m *meter) sample() {
	m.mu.Lock()
	defer m.mu.Unlock()
	reading := cpuReading{at: time.Now()}
	stat, _ := os.ReadFile("/proc/stat")
	for i, field := range strings.Fields(string(stat))[1:9] {
		ticks, _ := strconv.ParseInt(field, 10, 64)
		if reading.total += ticks; i == 3 || i == 4 { // Idle, and waiting for the disk.
			reading.idle += ticks
		}
	}
	m.cpu = append(m.cpu, reading)
	for _, l := range m.lives {
		if !l.exited.IsZero() {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", l.pid))
		if match := highWater.FindSubmatch(status); match != nil {
			kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
			l.memory = append(l.memory, memoryReading{reading.at, kib << 10})
		}
	}
}

func (m *meter) life(s step, container string) life {
	id := strings.TrimPrefix(s.status(container).ContainerID, "containerd://")
	m.mu.Lock()
	defer m.mu.Unlock()
	require.Contains(s.t, m.lives, id)
	require.False(s.t, m.lives[id].exited.IsZero())
	return *m.lives[id]
}

func (l life) peak(until time.Time) (peak int64) {
	for _, reading := range l.memory {
		if reading.at.Before(until) {
			peak = reading.peak
		}
	}
	return peak
}

func (m *meter) busy(from, to time.Time) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	var first, last cpuReading
	for _, reading := range m.cpu {
		if reading.at.Before(from) {
			first = reading
		}
		if reading.at.Before(to) {
			last = reading
		}
	}
	return 1 - float64(last.idle-first.idle)/float64(max(1, last.total-first.total))
}
