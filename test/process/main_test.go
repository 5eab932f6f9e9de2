// Package process tests the built binaries on the rig.
package process

import (
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

const (
	noMesh = ""
	mib    = 1 << 20
	plain  = "container: {}"
	// withOut has one artifact in main's own file system.
	withOut = "container: {}\noutputs: {artifacts: [{name: out, path: $FS/out}]}"

	proxyQuit = "proxy " + standin.EventQuit
)

var (
	bin      string
	flavours = []string{standin.Istio, standin.Linkerd}
)

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "meshwait-bin"); err != nil {
		log.Fatal(err)
	}
	var flags []string
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		flags = []string{"-race"}
	}
	if err := rig.Build(bin, flags...); err != nil {
		log.Fatal(err)
	}
	m.Run()
	_ = os.RemoveAll(bin)
}

// pod is a rig pod that fails its test.
type pod struct {
	*rig.Pod
	t          testing.TB
	wait, main *rig.Container
}

func newPod(t testing.TB, flavour, template string, executorEnv ...string) *pod {
	t.Helper()
	p, err := rig.NewPod(bin, t.TempDir(), flavour, template)
	t.Cleanup(func() {
		p.Close()
		if t.Failed() {
			t.Log(p.Describe())
		}
		require.NotContains(t, p.Describe()+p.Termination(), rig.SecretKey)
		require.NotContains(t, p.Describe(), "DATA RACE")
	})
	require.NoError(t, err)
	p.ExecutorEnv = append(p.ExecutorEnv, executorEnv...)
	return &pod{Pod: p, t: t}
}

func (p *pod) init() *pod {
	p.t.Helper()
	_, err := p.Init()
	require.NoError(p.t, err)
	return p
}

// initFails returns the message of an init that must fail.
func (p *pod) initFails() string {
	p.t.Helper()
	c, _ := p.Init()
	require.Equal(p.t, 64, c.Wait())
	return p.Termination()
}

// launch starts wait and main under a controller that terminates the pod as soon as main exits.
func (p *pod) launch(script string) *pod {
	p.wait, p.main = p.StartWait(), p.Shell("main", script)
	p.Control(p.main)
	return p
}

func (p *pod) proxy() *pod {
	p.t.Helper()
	require.NoError(p.t, p.StartProxy())
	return p
}

// start runs a step whose proxy, if it has one, is on time.
func (p *pod) start(script string) *pod {
	p.t.Helper()
	return p.init().proxy().launch(script)
}

func (p *pod) exits(main, wait int) *pod {
	p.t.Helper()
	require.Equal(p.t, [2]int{main, wait}, [2]int{p.main.Wait(), p.wait.Wait()}, "exit codes of main and wait")
	return p
}

// endsCleanly requires that the task result was finalised, and the proxy told to quit only then.
func (p *pod) endsCleanly(main, wait int) *pod {
	p.t.Helper()
	p.exits(main, wait)
	require.True(p.t, p.API.Finalised(), "the task result is finalised")
	if p.Proxy != nil {
		p.inOrder(rig.EventFinalised, proxyQuit)
		p.until("the proxy exits", func() bool { return p.Position("proxy "+standin.EventExit) >= 0 })
	}
	return p
}

func (p *pod) inOrder(events ...string) {
	p.t.Helper()
	last := -1
	for _, event := range events {
		require.Greater(p.t, p.Position(event), last, "%q must happen, in the order %q", event, events)
		last = p.Position(event)
	}
}

func (p *pod) until(what string, done func() bool) *pod {
	p.t.Helper()
	for end := time.Now().Add(rig.Patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(p.t, time.Now().Before(end), "gave up waiting until %s", what)
	}
	return p
}

func (p *pod) exists(name string) bool {
	_, err := os.Lstat(p.FS(name))
	return err == nil
}

func (p *pod) untilFile(name string) *pod {
	p.t.Helper()
	return p.until(name+" exists", func() bool { return p.exists(name) })
}

func (p *pod) untilPrinted(c *rig.Container, text string) *pod {
	p.t.Helper()
	return p.until(c.Name+" prints "+text, func() bool { return strings.Contains(c.Output(), text) })
}

func (p *pod) runFile(name string) string { return p.Dir + "/var/run/argo/" + name }

// untilGated waits until a container is at the gate, and then gives a broken gate the time to show.
func (p *pod) untilGated(container string) *pod {
	p.t.Helper()
	p.untilFile("../var/run/argo/ctr/" + container).untilFile("../var/run/argo/meshwait/v1/hold")
	time.Sleep(300 * time.Millisecond)
	return p
}

func (p *pod) write(name string, data []byte) *pod {
	p.t.Helper()
	require.NoError(p.t, p.WriteFile("fs/"+name, data))
	return p
}

func (p *pod) read(path string) string {
	p.t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(p.t, err)
	return string(data)
}

func (p *pod) object(name string) []byte { return p.S3.Get(rig.Prefix + "/" + name) }
func (p *pod) log() string               { return string(p.object("main.log")) }

func (p *pod) untar(name string) map[string]string {
	p.t.Helper()
	files, err := rig.Untar(p.object(name))
	require.NoError(p.t, err)
	return files
}

// holds requires that out.tgz is reported, and is the one file "out" with these bytes.
func (p *pod) holds(data []byte) *pod {
	p.t.Helper()
	require.Contains(p.t, p.reported(), "out")
	require.True(p.t, p.untar("out.tgz")["out"] == string(data), "the stored bytes differ")
	return p
}

func (p *pod) reported() (names []string) {
	for _, artifact := range p.API.Result().Outputs.Artifacts {
		names = append(names, artifact.Name)
	}
	return names
}

func (p *pod) parameters() map[string]string {
	values := map[string]string{}
	for _, parameter := range p.API.Result().Outputs.Parameters {
		if parameter.Value != nil {
			values[parameter.Name] = parameter.Value.String()
		}
	}
	return values
}

// each runs a parallel subtest for each name.
func each(t *testing.T, names []string, test func(t *testing.T, name string)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}
