package process

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

var faults = map[string]standin.Fault{
	"503": standin.Unavailable, "429": standin.Reply(http.StatusTooManyRequests, ""), "reset": standin.Reset,
	"lost reply": standin.LoseReply, "truncated": standin.Truncate,
}

// firstOfEach fails the first try of every distinct request, and returns the count of failures.
func firstOfEach(server *rig.Server, fault standin.Fault) *atomic.Int32 {
	var fired atomic.Int32
	seen := map[string]bool{}
	server.Inject(func(r *http.Request) standin.Fault {
		id := fmt.Sprint(r.Method, r.URL, r.ContentLength)
		if seen[id] {
			return nil
		}
		seen[id] = true
		fired.Add(1)
		return fault
	})
	return &fired
}

func TestEveryRequestSurvivesAFault(t *testing.T) {
	each(t, slices.Sorted(maps.Keys(faults)), func(t *testing.T, name string) {
		data := rig.Random(1, 17*mib)
		p := newPod(t, noMesh, withOut+"\ninputs: {artifacts: [{name: in, path: $FS/in, s3: {key: in}}]}")
		p.S3.Put("in/part", data)
		store, api := firstOfEach(&p.S3.Server, faults[name]), firstOfEach(&p.API.Server, faults[name])
		p.start("cp in/part out").endsCleanly(0, 0).holds(data)
		require.GreaterOrEqual(t, store.Load(), int32(8), "get, list, get, log, begin, two parts, complete")
		require.GreaterOrEqual(t, api.Load(), int32(3))
		require.Zero(t, p.S3.OpenUploads())
	})
}

func TestPermanentErrorsFailAtOnce(t *testing.T) {
	denied := standin.Reply(http.StatusForbidden, "<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>")
	cases := map[string]func(*pod){
		"AccessDenied": func(p *pod) { p.S3.Inject(func(*http.Request) standin.Fault { return denied }) },
		"NoSuchBucket": func(p *pod) { p.Template.ArchiveLocation.S3.Bucket = "other" },
		"certificate signed by unknown authority": func(p *pod) {
			p.Template.ArchiveLocation.S3.Endpoint, p.Template.ArchiveLocation.S3.Insecure = p.API.Address(), nil
		},
		"server gave HTTP response to HTTPS client": func(p *pod) { p.Template.ArchiveLocation.S3.Insecure = nil },
		"no secretKeySecret":                        func(p *pod) { p.Template.ArchiveLocation.S3.SecretKeySecret = nil },
		"instance metadata is disabled":             func(p *pod) { p.Template.ArchiveLocation.S3.AccessKeySecret = nil },
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, cause string) {
		p := newPod(t, noMesh, withOut)
		cases[cause](p)
		require.Contains(t, p.start("echo x > out").endsCleanly(0, 64).Termination(), cause)
		require.NotContains(t, p.wait.Output(), "trying again")
		require.Empty(t, p.reported())
	})
}

func TestForbiddenTaskResultFailsAndStopsTheProxy_X5(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain)
	p.API.Inject(func(*http.Request) standin.Fault {
		return rig.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden)
	})
	p.start("echo x").exits(0, 64).inOrder(proxyQuit, "main exited")
	require.Contains(t, p.Termination(), "needs create and patch on workflowtaskresults")
	require.Equal(t, "x\n", p.log())
}

func TestFailedFirstCreateIsForgiven_X9(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain, "MESHWAIT_RETRY_TIMEOUT=500ms")
	p.API.Inject(func(*http.Request) standin.Fault { return standin.Unavailable })
	p.start("until [ -e go ]; do sleep 0.05; done").untilPrinted(p.wait, "no progress in")
	p.API.Inject(nil)
	require.Equal(t, []string{"main-logs"}, p.write("go", nil).endsCleanly(0, 0).reported())
}

// pauseUploads holds the artifacts' uploads, but not the log's, until resume is called. Paused is closed by the first.
func (p *pod) pauseUploads() (paused chan struct{}, resume func()) {
	paused, resumed := make(chan struct{}), make(chan struct{})
	pause, resume := sync.OnceFunc(func() { close(paused) }), sync.OnceFunc(func() { close(resumed) })
	p.t.Cleanup(resume)
	p.S3.Inject(func(r *http.Request) standin.Fault {
		if r.Method != http.MethodPut || strings.HasSuffix(r.URL.Path, ".log") {
			return nil
		}
		return func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
			pause()
			<-resumed
			healthy.ServeHTTP(w, r)
		}
	})
	return paused, resume
}

func TestSignalDuringTheHoldLosesNothing(t *testing.T) {
	t.Parallel()
	big := rig.Random(1, 90*mib) // More than wait buffers, so the archive is under way when the signal comes.
	p := newPod(t, noMesh, `
container: {}
outputs:
  artifacts:
  - {name: out, path: $FS/out}
  - {name: file, path: $FS/file, archive: {none: {}}}
  - {name: dir, path: $FS/dir, archive: {none: {}}}
  - {name: zip, path: $FS/small, archive: {zip: {}}}
  - {name: absent, path: $FS/absent, optional: true}`).write("out", big)
	paused, resume := p.pauseUploads()
	p.start("echo f > file; echo s > small; mkdir dir; for i in $(seq 200); do echo $i > dir/$i; done; exit 3")
	<-paused
	p.until("the upload has begun", func() bool { return p.S3.Count("POST", "uploads") == 1 }).Terminate(false)
	require.Equal(t, 3, p.main.Wait())
	require.NoError(t, os.RemoveAll(p.FS()), "main's file system went with it")
	resume()
	p.endsCleanly(3, 0).holds(big)
	require.Equal(t, []string{"out", "file", "dir", "zip", "main-logs"}, p.reported())
	require.Equal(t, "f\n200\n", string(p.object("file"))+string(p.object("dir/200")))
	require.Equal(t, 1, p.S3.Count("POST", "uploads"), "the upload was not started again")
}

func TestMainKilledDuringTheHold(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, withOut).write("out", rig.Random(1, 90*mib))
	paused, resume := p.pauseUploads()
	p.start("echo done")
	<-paused
	p.main.Kill()
	p.main.Wait()
	resume()
	require.Contains(t, p.endsCleanly(137, 64).Termination(), "killed before it had handed this over")
	require.Equal(t, []string{"main-logs"}, p.reported())
	require.Nil(t, p.object("out.tgz"))
	require.Zero(t, p.S3.OpenUploads())
}

func TestMainKilledWithNoWordFromTheController(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, places["on a volume"]+"\noutputs: {artifacts: [{name: out, path: $FS/v/out}]}").init().proxy()
	p.wait, p.main = p.StartWait(), p.Shell("main", "echo kept | tee v/out; "+idle)
	p.until("the log is captured", func() bool { return p.exists("up") && p.read(p.runFile("ctr/main/combined")) != "" }).main.Kill()
	require.Equal(t, "kept\n", p.endsCleanly(137, 0).holds([]byte("kept\n")).log())
}

func TestWaitKilled(t *testing.T) {
	each(t, []string{"at the gate", "during the command", "during the hold"}, func(t *testing.T, when string) {
		p := newPod(t, standin.Istio, withOut).init()
		paused, _ := p.pauseUploads()
		p.launch("echo x > out; until [ -e go ]; do sleep 0.05; done; exit 3")
		switch when {
		case "at the gate":
			p.untilGated("main").wait.Kill()
			p.proxy().write("go", nil)
		case "during the command":
			p.proxy().untilFile("out").wait.Kill()
			p.wait.Wait()
			p.write("go", nil)
		default:
			p.proxy().write("go", nil)
			<-paused
			p.wait.Kill()
		}
		p.endsCleanly(3, 137).inOrder(proxyQuit, "main exited")
	})
}

func TestMainNeverStarts(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain).init().proxy()
	p.wait = p.StartWait()
	p.until("the task result exists", func() bool { return p.Position(rig.EventCreated) >= 0 }).Terminate(false)
	require.Zero(t, p.wait.Wait())
	p.inOrder(rig.EventFinalised, proxyQuit)
}

func TestProxyCrashesMidUpload(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, withOut)
	paused, _ := p.pauseUploads()
	p.start("echo x > out")
	<-paused
	p.Proxy.Exit()
	require.Contains(t, p.exits(0, 64).Termination(), "istio-proxy has exited")
	require.NotContains(t, p.reported(), "out")
}

func TestCommandThatIgnoresTermination(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, withOut, "ARGO_TERMINATION_GRACE_PERIOD_SECONDS=7").start("trap '' TERM; echo early | tee out; " + idle).untilFile("up")
	p.Terminate(false)
	p.until("the log is reported", func() bool { return slices.Contains(p.reported(), "main-logs") })
	require.True(t, p.main.Running(), "the log does not wait for the command")
	require.False(t, p.API.Finalised())
	p.endsCleanly(137, 0).holds([]byte("early\n"))
}

func TestLogIsSavedAheadOfThePodsDeadline(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Linkerd, plain+"\nactiveDeadlineSeconds: 6").start("echo so far; " + idle)
	p.until("the log is reported", func() bool { return slices.Contains(p.reported(), "main-logs") && p.log() != "" })
	p.Terminate(true) // Linkerd takes no new connection from here on.
	require.Equal(t, 143, p.main.Wait())
	require.NotEqual(t, rig.Hung, p.wait.Wait())
	require.Equal(t, "so far\n", p.log())
	require.Equal(t, []string{"main-logs"}, p.reported())
}

func TestLogIsReportedWhileOutputsUpload(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, withOut)
	_, resume := p.pauseUploads()
	p.start("echo x > out").until("the log alone is reported", func() bool { return slices.Equal(p.reported(), []string{"main-logs"}) })
	p.wait.Signal(syscall.SIGTERM)
	resume()
	p.endsCleanly(0, 0).holds([]byte("x\n"))
}

func workflow(shutdown, phase string) string {
	return fmt.Sprintf(`{"metadata":{"uid":%q},"spec":{"shutdown":%q},"status":{"nodes":{%q:{"phase":%q}}}}`, rig.WorkflowUID, shutdown, rig.NodeID, phase)
}

func TestWatchWorkflow(t *testing.T) {
	cases := map[string]struct {
		workflow string
		code     int
	}{
		"terminate": {workflow("Terminate", "Running"), 143}, "stop": {workflow("Stop", "Failed"), 143},
		"stop spares an exit handler": {workflow("Stop", "Running"), 0}, "no permission": {"", 0},
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, name string) {
		p := newPod(t, standin.Istio, plain, "MESHWAIT_WATCH_WORKFLOW=true")
		p.API.SetWorkflow(cases[name].workflow)
		p.start("until [ -e go ]; do sleep 0.05; done").until("the workflow is read", func() bool { return p.API.Count("GET", "workflows/flow") > 0 })
		if cases[name].code == 0 {
			time.Sleep(time.Second) // Time for a wrong signal to arrive.
			p.write("go", nil)
		}
		p.endsCleanly(cases[name].code, 0)
		require.Equal(t, name == "no permission", strings.Count(p.wait.Output(), "no effect without get on workflows") == 1)
	})
}

func TestMainCannotMakeWaitReadItsFiles(t *testing.T) {
	const run, secret = "../var/run/argo", "$MESHWAIT_ROOT/argo/secret/s3"
	tricks := map[string]string{
		"log is a symlink":          "ln -sf " + secret + "/password " + run + "/ctr/main/combined",
		"log is a relative symlink": "ln -sf ../../../../../argo/secret/s3/password " + run + "/ctr/main/combined",
		"log is a pipe":             "rm " + run + "/ctr/main/combined; mkfifo " + run + "/ctr/main/combined",
		"result is a symlink":       "ln -sf " + secret + "/password " + run + "/ctr/main/stdout",
		"staged parameter":          "mkdir -p " + run + "/outputs/parameters$FS; ln -s " + secret + "/password " + run + "/outputs/parameters$FS/p",
		"staged artifact":           "mkdir -p " + run + "/outputs/artifacts$FS; ln -s " + secret + "/password " + run + "/outputs/artifacts$FS/own.tgz",
		"volume output":             "ln -s " + secret + "/password v/out; ln -s " + secret + "/password v/p",
		"below a volume output":     "mkdir v/out; ln -s " + secret + "/password v/out/file; ln -s " + secret + " v/out/dir",
		"template":                  "chmod u+w " + run + "/template; sed -i s,flow/step,elsewhere, " + run + "/template",
	}
	each(t, slices.Sorted(maps.Keys(tricks)), func(t *testing.T, name string) {
		p := newPod(t, noMesh, `
container: {volumeMounts: [{name: v, mountPath: $FS/v}], livenessProbe: {exec: {command: [x]}}}
outputs:
  parameters: [{name: p, valueFrom: {path: $FS/p, default: none}}, {name: q, valueFrom: {path: $FS/v/p, default: none}}]
  artifacts: [{name: own, path: $FS/own, optional: true}, {name: out, path: $FS/v/out, optional: true, archive: {none: {}}}]`)
		p.Env = append(p.Env, "ARGO_INCLUDE_SCRIPT_OUTPUT=true")
		p.start("set -e; " + tricks[name])
		require.Zero(t, p.main.Wait(), "the trick was played")
		require.NotEqual(t, rig.Hung, p.wait.Wait())
		require.True(t, p.API.Finalised())
		require.NotContains(t, p.API.Result().Outputs.String(), rig.SecretKey)
		require.Equal(t, map[string]string{"p": "none", "q": "none"}, p.parameters())
		for _, object := range []string{"main.log", "own.tgz", "out", "out/file", "out/dir/password"} {
			require.NotContains(t, string(p.object(object)), rig.SecretKey)
		}
		require.Zero(t, p.S3.Count("PUT", "elsewhere"))
	})
}
