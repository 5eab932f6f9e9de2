package process

import (
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

func (p *pod) sidecar(name, token string) *standin.Sidecar {
	s, err := standin.StartSidecar(name, p.Host, token, func(what string) { p.Note(name + " " + what) })
	require.NoError(p.t, err)
	p.t.Cleanup(s.Exit)
	return s
}

func TestEachSidecarIsAwaitedAndStopped(t *testing.T) {
	cases := map[string][]string{
		"envoy":           {"MESHWAIT_SIDECARS= Envoy "},
		"kuma":            {"MESHWAIT_POD_KUMA_IO_SIDECAR_INJECTED=true"},
		"consul":          {"MESHWAIT_POD_CONSUL_HASHICORP_COM_CONNECT_INJECT_STATUS=injected"},
		"dapr":            {"MESHWAIT_POD_DAPR_IO_SIDECAR_INJECTED=true", "DAPR_API_TOKEN=" + rig.SecretKey},
		"cloud-sql-proxy": {"MESHWAIT_SIDECARS=cloud-sql-proxy"},
		"custom":          {"MESHWAIT_SIDECARS=mine ready=http://localhost:7001/up quit=http://localhost:7002/bye"},
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, name string) {
		p := newPod(t, noMesh, plain, cases[name]...).init().launch("touch ran")
		s := p.sidecar(name, map[string]string{"dapr": rig.SecretKey}[name])
		require.False(t, p.untilGated("main").exists("ran"))
		s.Ready.Store(true)
		p.endsCleanly(0, 0).inOrder(rig.EventFinalised, name+" quit", "main exited")
		require.NotContains(t, p.wait.Output(), "warning")
	})
}

func TestSidecarWithNoQuitEndpointIsLeftToTheController(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain, "MESHWAIT_POD_KUMA_IO_SIDECAR_INJECTED=true").init().launch("touch ran")
	var posts atomic.Int32
	p.impostor(9901, http.NotFound, &posts)
	s := p.sidecar("kuma-2.14", "")
	require.False(t, p.untilGated("main").exists("ran"))
	s.Ready.Store(true)
	require.Contains(t, p.endsCleanly(0, 0).wait.Output(), "so it got no POST; from Kuma 2.14")
	require.Zero(t, posts.Load())
}

func TestVaultGetsAQuitOnlyIfThatIsEnabled(t *testing.T) {
	each(t, []string{"true", "false"}, func(t *testing.T, enabled string) {
		p := newPod(t, noMesh, plain, "MESHWAIT_POD_VAULT_HASHICORP_COM_AGENT_INJECT_STATUS=injected", "MESHWAIT_POD_VAULT_HASHICORP_COM_AGENT_ENABLE_QUIT="+enabled).init()
		p.sidecar("vault", "")
		require.Equal(t, enabled == "true", p.launch("true").endsCleanly(0, 0).Position("vault quit") >= 0)
	})
}

func TestSeveralSidecarsStopTheMeshLast(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, "container: {}\nmetadata: {annotations: {meshwait.io/sidecars: 'dapr, cloud-sql-proxy'}}").start("touch ran")
	dapr, sql := p.sidecar("dapr", ""), p.sidecar("cloud-sql-proxy", "")
	dapr.Ready.Store(true)
	require.False(t, p.untilGated("main").exists("ran"))
	sql.Ready.Store(true)
	p.endsCleanly(0, 0).inOrder("dapr quit", proxyQuit)
	p.inOrder("cloud-sql-proxy quit", proxyQuit)
}

func TestMovedPorts(t *testing.T) {
	annotations := map[string]string{standin.Istio: "status.sidecar.istio.io/port", standin.Linkerd: "config.linkerd.io/admin-port"}
	each(t, flavours, func(t *testing.T, flavour string) {
		p := newPod(t, flavour, "container: {}\nmetadata: {annotations: {"+annotations[flavour]+": '7100'}}")
		p.Proxy.QuitPort = "7100"
		var posts atomic.Int32
		for _, port := range []int{15020, 4191} {
			p.impostor(port, func(http.ResponseWriter, *http.Request) {}, &posts)
		}
		p.start("true").endsCleanly(0, 0)
		require.Zero(t, posts.Load())
	})
}

func TestUsersServerOnIstiosVacatedPortGetsNoPOST(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain)
	p.Proxy.QuitPort = "7100"
	var posts atomic.Int32
	p.impostor(15020, func(http.ResponseWriter, *http.Request) {}, &posts)
	require.Contains(t, p.start("true").exits(0, 0).wait.Output(), "got no POST; if status.sidecar.istio.io/port moves the port")
	require.Zero(t, posts.Load())
}

func TestDeclaredProxyIsNotGatedAndOutlivesTheUpload(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, withOut+"\nsidecars: [{name: istio-proxy}, {name: daprd}]").init()
	paused, resume := p.pauseUploads()
	p.launch("echo x > out")
	proxy, dapr := p.Shell("istio-proxy", idle), p.Shell("daprd", "touch dapr; "+idle)
	require.False(t, p.untilFile("up").untilGated("daprd").exists("dapr"), "a client of the mesh waits for it")
	p.proxy().untilFile("dapr").sidecar("dapr", "").Ready.Store(true)
	<-paused
	for range 8 { // Past the two seconds that every sidecar is given.
		p.untilGated("main")
	}
	require.True(t, proxy.Running() && dapr.Running())
	resume()
	p.endsCleanly(0, 0).holds([]byte("x\n"))
	require.Equal(t, 143, proxy.Wait())
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	require.Contains(t, newPod(t, noMesh, plain, "MESHWAIT_READY_TIMOUT=1m").initFails(), "did you mean MESHWAIT_READY_TIMEOUT?")

	// One that only wait was given refuses the command, and still lets the pod end.
	p := newPod(t, standin.Istio, plain).init()
	p.ExecutorEnv = append(p.ExecutorEnv, "MESHWAIT_DEFER_INPUTS=allways")
	require.Contains(t, p.launch("touch ran").proxy().endsCleanly(64, 64).Termination(), "did you mean always?")
	require.False(t, p.exists("ran"))
}

func (p *pod) standalone(program string, args ...string) *rig.Container {
	p.main = p.Start("main", p.ExecutorEnv[3:], filepath.Join(bin, program), append([]string{"run"}, args...)...)
	return p.main
}

func TestRun(t *testing.T) {
	each(t, []string{"meshwait", "meshwait-emissary"}, func(t *testing.T, program string) {
		p := newPod(t, standin.Linkerd, plain)
		c := p.standalone(program, "--", "sh", "-c", "trap 'echo usr1' USR1; "+idle)
		require.NoError(t, p.ListenProxy())
		p.proxy().untilFile("up").untilPrinted(c, "ready after")
		c.Signal(syscall.SIGUSR1)
		p.untilPrinted(c, "usr1")
		c.Signal(syscall.SIGTERM)
		require.Equal(t, 143, c.Wait())
		p.inOrder("proxy ready", proxyQuit, "main exited")
	})
}

func TestRunEndings(t *testing.T) {
	cases := map[string]struct {
		args        string
		code        int
		says, event string
	}{
		"success":         {"true", 0, "stopped", proxyQuit},
		"failure":         {"-- false", 1, "stopped", proxyQuit},
		"not found":       {"-- no-such-command", 64, "executable file not found", proxyQuit},
		"never ready":     {"-- true", 64, "not ready after 1s", proxyQuit},
		"endpoint off":    {"-- true", 0, "its shutdown endpoint is off (POST", "proxy " + standin.EventQuitDenied},
		"keep on failure": {"--keep-on-failure -- false", 1, "", ""},
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, name string) {
		p, want := newPod(t, standin.Linkerd, plain, "MESHWAIT_READY_TIMEOUT=1s"), cases[name]
		p.Proxy.ShutdownOn = name != "endpoint off"
		require.NoError(t, p.ListenProxy())
		if name != "never ready" {
			p.proxy()
		}
		c := p.standalone("meshwait-emissary", strings.Fields(want.args)...)
		require.Equal(t, want.code, c.Wait())
		require.Contains(t, c.Output(), want.says)
		if require.Equal(t, want.event == proxyQuit, p.Position(proxyQuit) >= 0); want.event != "" {
			p.inOrder(want.event)
		}
	})
}
