package process

import (
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

func TestLateProxyGatesCommandAndAPI(t *testing.T) {
	each(t, flavours, func(t *testing.T, flavour string) {
		p := newPod(t, flavour, withOut).init().launch("echo hi | tee out").untilGated("main")
		require.False(t, p.exists("out"), "no port is open yet")
		require.NoError(t, p.ListenProxy())
		p.untilGated("main")
		require.False(t, p.exists("out"), "the proxy is not ready yet")
		p.proxy().endsCleanly(0, 0).holds([]byte("hi\n"))
		p.inOrder("proxy ready", rig.EventCreated, rig.EventFinalised, proxyQuit, "main exited")
		require.NotContains(t, p.wait.Output(), "trying again")
		require.Equal(t, "hi\n", p.log())
	})
}

func TestProxyThatIsNeverReadyFailsTheStepAndIsStopped(t *testing.T) {
	each(t, flavours, func(t *testing.T, flavour string) {
		p := newPod(t, flavour, plain, "MESHWAIT_READY_TIMEOUT=1s").init()
		require.NoError(t, p.ListenProxy())
		p.launch("touch ran").exits(64, 64)
		require.False(t, p.exists("ran"))
		require.Regexp(t, `not ready after 1s: `+flavour+`-proxy: GET http://[\d.]+:(15021/healthz|4191)/ready: 503`, p.Termination())
		p.inOrder(proxyQuit, "main exited")
	})
}

func TestProxyThatNeverComesFailsTheStep(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain, "MESHWAIT_READY_TIMEOUT=1s").init().launch("true").exits(64, 64)
	require.Regexp(t, `refuses connections.*15021/healthz/ready: .*connection refused.*4191/ready`, p.Termination())
}

func TestReadinessClockStartsWithTheLastContainer(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain, "MESHWAIT_READY_TIMEOUT=2s").init()
	p.wait = p.StartWait()
	time.Sleep(3 * time.Second) // Main's image is being pulled.
	p.main = p.Shell("main", "true")
	p.proxy().endsCleanly(0, 0)
}

func TestStoreThatIsDownDoesNotGate(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain, "MESHWAIT_RETRY_TIMEOUT=1s")
	p.Template.ArchiveLocation.S3.Endpoint = p.Host + ":19000"
	p.start("touch ran").endsCleanly(0, 64)
	require.True(t, p.exists("ran"))
	require.Contains(t, p.Termination(), "no progress in 1s")
}

func TestGateDoesNotWaitForTheAPI(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain)
	p.API.Inject(func(*http.Request) standin.Fault { return standin.Unavailable })
	p.start("echo ran").until("the log is stored", func() bool { return p.log() == "ran\n" })
	p.API.Inject(nil)
	p.endsCleanly(0, 0)
}

func TestNativeSidecarIsLeftAlone(t *testing.T) {
	each(t, flavours, func(t *testing.T, flavour string) {
		p := newPod(t, flavour, plain).proxy().init()
		p.wait, p.main = p.StartWait(), p.Shell("main", "true")
		require.True(t, p.exits(0, 0).API.Finalised())
		require.Equal(t, -1, p.Position(proxyQuit))
	})
}

func TestAnnotationFindsAProxyThatProbesCannot(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain, `MESHWAIT_POD_SIDECAR_ISTIO_IO_STATUS={"initContainers":["istio-init"],"containers":["istio-proxy"]}`)
	require.NoError(t, p.BypassProxyForAPI())
	p.init().launch("touch ran").untilGated("main")
	require.False(t, p.exists("ran"))
	p.proxy().endsCleanly(0, 0)
}

func TestProxyThatComesAfterTheGateIsStillStopped(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain)
	require.NoError(t, p.BypassProxyForAPI())
	p.init().launch("touch ran").untilFile("ran").proxy().endsCleanly(0, 0)
}

func TestLinkerdWithShutdownOffWarnsTwiceAndKeepsTheCode(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Linkerd, plain)
	p.Proxy.ShutdownOn = false
	p.start("exit 3").exits(3, 0)
	require.Equal(t, 2, strings.Count(p.wait.Output(), "config.linkerd.io/proxy-admin-shutdown: enabled"))
	p.inOrder(rig.EventFinalised, "proxy "+standin.EventQuitDenied, "main exited")
}

func TestProxyThatIgnoresTheHookReleasesTheHold(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain, "MESHWAIT_QUIT_TIMEOUT=1s")
	p.Proxy.Deaf = true
	p.start("true").exits(0, 0).inOrder(proxyQuit, "main exited")
	require.Contains(t, p.wait.Output(), "still listens")
}

func TestTerminationAtTheGate(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain).init()
	require.NoError(t, p.ListenProxy())
	p.launch("touch ran").untilGated("main").Terminate(false)
	p.exits(143, 64).inOrder(proxyQuit)
	require.False(t, p.exists("ran"))
}

// impostor serves on a port of the pod, and counts the requests that are not GETs.
func (p *pod) impostor(port int, handler http.HandlerFunc, posts *atomic.Int32) {
	l, err := net.Listen("tcp", net.JoinHostPort(p.Host, strconv.Itoa(port)))
	require.NoError(p.t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			posts.Add(1)
		}
		handler(w, r)
	})}
	go func() { _ = server.Serve(l) }()
	p.t.Cleanup(func() { _ = server.Close() })
}

var wellKnownPorts = []int{15000, 15020, 15021, 4191, 9901, 9902, 19000, 20600, 3500, 9090, 9091, 8200}

func TestUsersOwnServerIsNoSidecar(t *testing.T) {
	servers := map[string]http.HandlerFunc{
		"empty 200": func(http.ResponseWriter, *http.Request) {},
		"empty 503": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"404":       http.NotFound,
		"ready":     func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ready\n")) },
		"silent":    func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	}
	each(t, []string{"empty 200", "empty 503", "404", "ready", "silent"}, func(t *testing.T, name string) {
		// A step that took one for a sidecar would fail at the gate, or post to it.
		p := newPod(t, noMesh, plain, "MESHWAIT_READY_TIMEOUT=1ms").init()
		var posts atomic.Int32
		for _, port := range wellKnownPorts {
			p.impostor(port, servers[name], &posts)
		}
		p.launch("true").endsCleanly(0, 0)
		require.Zero(t, posts.Load())
		require.NotContains(t, p.wait.Output(), "proxy")
	})
}

// BenchmarkGate measures from the proxy's turning ready to the command's first act.
func BenchmarkGate(b *testing.B) {
	var delays []time.Duration
	for b.Loop() {
		p := newPod(b, standin.Istio, plain).init().launch(": > ran").untilGated("main").proxy().endsCleanly(0, 0)
		info, err := os.Stat(p.FS("ran"))
		require.NoError(b, err)
		delays = append(delays, info.ModTime().Sub(p.Timeline()[p.Position("proxy ready")].At))
	}
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(delays[len(delays)-1].Seconds()*1000, "worst-ms")
}
