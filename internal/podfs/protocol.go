package podfs

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"syscall"
	"time"

	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/pkg/mesh"
)

// ours holds the protocol's version: a peer of another version finds nothing here and acts as with the stock executor.
const ours = "meshwait/v1"

// Socket is where main's emissary hands its outputs over.
const Socket = ours + "/outputs.sock"

// Dismiss is no signal of the kernel's. Sent like one, it asks a holding emissary to stage its outputs and exit.
const Dismiss syscall.Signal = 1000

// Plan is what init tells the other containers.
type Plan struct {
	// Settings travel here because executor.env does not reach main.
	Settings config.Values
	// Native lists the proxies that already answered during init.
	Native []mesh.Sidecar
	// Deferred names the inputs that wait must load.
	Deferred []string
	// PodStarted is about when the kubelet started the clock of the pod's deadline.
	PodStarted time.Time
	// Closing is the finalised task result, for an emissary that outlives wait.
	Closing json.RawMessage `json:",omitempty"`
}

// WritePlan stores the plan.
func (p FS) WritePlan(plan Plan) error {
	data, err := json.Marshal(plan)
	if err != nil {
		return err
	}
	return p.WriteBytes(path.Join(ours, "plan"), 0o444, data)
}

// Plan returns init's plan, which is empty after the stock init.
func (p FS) Plan() (plan Plan, err error) {
	data, err := p.read(path.Join(ours, "plan"), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return plan, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &plan)
	}
	return plan, err
}

// Verdict opens the gate or, with a Refusal, keeps the commands from running.
type Verdict struct {
	Refusal  string
	Sidecars []mesh.Sidecar
}

// Outcome ends a command.
type Outcome struct {
	Code int
	// Ran is false if the command was never started.
	Ran bool
	// Serving is set if the artifacts are to be had from Socket.
	Serving bool
	Faults  Faults
}

// Farewell is a process's last word.
type Farewell struct{ Faults Faults }

// Faults says, by name below the run directory, why a file is missing or incomplete.
type Faults map[string]string

// Add records an error, if there is one.
func (f Faults) Add(name string, err error) {
	if err != nil {
		text := err.Error()
		f[name] = text[:min(len(text), 1024)]
	}
}

// Gate is released by wait when the commands may start.
func (p FS) Gate() Latch[Verdict] { return Latch[Verdict]{p, path.Join(ours, "gate")} }

// Hold is released by wait when it has saved, reported, and stopped the sidecars.
// It is taken after Gate, and its existence is the sign that wait is meshwait.
func (p FS) Hold() Latch[Farewell] { return Latch[Farewell]{p, path.Join(ours, "hold")} }

// Busy is released the moment that the command ends, so that the last member of a set can know itself.
func (c Container) Busy() Latch[Farewell] {
	return Latch[Farewell]{c.fs, path.Join(ours, c.Name+".busy")}
}

// Ended is released when the command's outputs can be had. Its existence is the sign that the emissary is meshwait.
func (c Container) Ended() Latch[Outcome] {
	return Latch[Outcome]{c.fs, path.Join(ours, c.Name+".ended")}
}

// Alive is released when the emissary exits.
func (c Container) Alive() Latch[Farewell] {
	return Latch[Farewell]{c.fs, path.Join(ours, c.Name+".alive")}
}

// AwaitStarted waits, for at most limit, until those of the containers that ever started have ended their commands.
func (p FS) AwaitStarted(ctx context.Context, names []string, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, name := range names {
		if c := p.Container(name); c.Started() {
			_, _ = c.Await(ctx)
		}
	}
}
