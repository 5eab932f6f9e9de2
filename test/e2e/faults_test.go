//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/standin"
)

var fanOut = flag.Int("fanout", 10, "how many steps TestFanOut runs")

func TestFaultsAreSurvived(t *testing.T) {
	t.Parallel()
	for event, c := range map[string]struct {
		mesh standin.Mesh
		size int
	}{
		"503":                  {standin.Mesh{Flavour: standin.Istio, Unavailable: time.Minute}, 40 * megabyte},
		standin.EventConnReset: {standin.Mesh{Flavour: standin.Linkerd, Resets: time.Minute}, megabyte},
		standin.EventCut:       {standin.Mesh{Flavour: standin.Istio, CutAfter: 24 * megabyte}, 200 * megabyte},
	} {
		t.Run(event, func(t *testing.T) {
			t.Parallel()
			r := submit(t, world{Mesh: c.mesh}, "templates:"+producer("main", c.size, "", "")).succeeds().proxyQuit()
			require.Contains(t, r.step("main").intact().proxyLog(), " "+event+"\n")
			r.noOpenUploads()
		})
	}
}

// With a native sidecar, init's download goes through the proxy.
func TestFaultsDownloadIsCut(t *testing.T) {
	t.Parallel()
	w := world{Mesh: standin.Mesh{Flavour: standin.Istio, Layout: standin.Native, CutAfter: 24 * megabyte}}
	s := submit(t, w, roundTrip(200*megabyte)).succeeds().readWhatWasWritten().step("read")
	require.Contains(t, s.proxyLog(), " "+standin.EventCut+"\n")
	require.Contains(t, s.log("init"), "trying again")
}

func (r *run) noOpenUploads() {
	r.t.Helper()
	open, err := minio.Core{Client: store}.ListMultipartUploads(r.t.Context(), r.namespace, r.step("main").node.Outputs.GetArtifactByName("out").S3.Key, "", "", "", 10)
	require.NoError(r.t, err)
	require.Empty(r.t, open.Uploads)
}

// kill sends SIGKILL to a container's first process, from outside.
func (s step) kill(container string) {
	s.t.Helper()
	var id string
	s.until(container+" has an ID", func() bool { id = s.status(container).ContainerID; return id != "" })
	output, err := exec.Command("ctr", "-n", "k8s.io", "task", "kill", "-s", "9", strings.TrimPrefix(id, "containerd://")).CombinedOutput()
	require.NoError(s.t, err, string(output))
}

// endsSoon logs how long the end took. That is a figure to read, not to assert: the machine may be busy.
func (r *run) endsSoon(since time.Time, phase wfv1.WorkflowPhase) step {
	r.t.Helper()
	r.patience = 100 * time.Second // Far below the commands' sleep and the retry budget, which are what a hang would wait for.
	r.ends(phase)
	r.t.Logf("ended %s after the fault", time.Since(since).Round(100*time.Millisecond))
	return r.step("main")
}

// sleeper starts a step that has made its output and then sleeps.
func sleeper(t *testing.T, w world, head, tail string) step {
	return submit(t, w, head+"templates:"+producer("main", 1000, "", "sleep 600")+tail).step("main").awaitLog("main", "/tmp/out")
}

func TestDeathOfMain(t *testing.T) {
	t.Parallel()
	t.Run("SIGKILL", func(t *testing.T) {
		t.Parallel()
		s := sleeper(t, hostile, "", "")
		s.kill("main")
		s = s.endsSoon(time.Now(), wfv1.WorkflowFailed).proxyQuit().step("main")
		require.Contains(t, s.storedLog(), "/tmp/out")
		require.Equal(t, "137", *s.node.Outputs.ExitCode)
	})
	t.Run("OOM", func(t *testing.T) {
		t.Parallel()
		// Memory in /dev/shm belongs to no process, so the kernel kills the largest one, which is the emissary.
		s := submit(t, hostile, `templates:
- name: main
  volumes: [{name: ram, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]
  container:
    image: $BOX
    command: [sh, -c, "echo started; sleep 2; cat /dev/zero > /ram/fill; sleep 600"]
    volumeMounts: [{name: ram, mountPath: /ram}]
    resources: {limits: {memory: 48Mi}}`).step("main").awaitLog("main", "started")
		s = s.endsSoon(time.Now(), wfv1.WorkflowFailed).proxyQuit().step("main")
		require.Equal(t, "OOMKilled", s.status("main").State.Terminated.Reason)
		require.Contains(t, s.storedLog(), "started")
	})
}

func TestDeathOfWait(t *testing.T) {
	t.Parallel()
	s := submit(t, hostile, "templates:"+producer("main", 1000, "", "until [ -e /tmp/go ]; do sleep 0.2; done")).step("main").awaitLog("main", "/tmp/out")
	s.kill("wait")
	since := time.Now()
	_, err := kubectl("", "exec", "-n", subject, s.pod.Name, "-c", "main", "--", "touch", "/tmp/go")
	require.NoError(t, err)
	require.Contains(t, s.endsSoon(since, wfv1.WorkflowError).proxyQuit().step("main").node.Message, "wait: Error (exit code 137)")
}

func TestDeathOfWaitBeforeItStarts(t *testing.T) {
	t.Parallel()
	s := submit(t, world{Mesh: istio}, "podSpecPatch: '{containers: [{name: wait, command: [/absent]}]}'\ntemplates:"+producer("main", 1000, networkCall, "")).
		nudge().ends(wfv1.WorkflowError).step("main")
	require.Zero(t, s.status("main").State.Terminated.ExitCode)
}

// nudge makes the controller look again once the node has ended. With no network or no wait the task result stays open, and the 3.7
// controller gives up on it only at its next look, which nothing may bring about until its resync.
func (r *run) nudge() *run {
	r.until("the node ends", func() bool { return r.step("main").node.Phase.FailedOrError() })
	_, err := kubectl("", "annotate", "-n", r.namespace, "workflow", r.Name, "nudged=true")
	require.NoError(r.t, err)
	return r
}

func TestDeathOfProxy(t *testing.T) {
	t.Parallel()
	t.Run("never ready", func(t *testing.T) {
		t.Parallel()
		w := world{Mesh: standin.Mesh{Flavour: standin.Istio, NoShell: true, NeverReady: true}}
		r := submit(t, w, "templates:"+producer("main", 1000, "", "")+"  "+executorEnv("MESHWAIT_READY_TIMEOUT", "3s"))
		require.Regexp(t, "not ready after 3s.*15021/healthz/ready: 503", r.nudge().ends(wfv1.WorkflowFailed).step("main").node.Message)
		r.proxyQuit()
	})
	t.Run("mid-upload", func(t *testing.T) {
		t.Parallel()
		w := world{Mesh: standin.Mesh{Flavour: standin.Istio, Rate: megabyte}}
		s := submit(t, w, "templates:"+producer("main", 60*megabyte, "", "")).step("main").awaitLog("wait", "saved artifact main-logs")
		s.kill("istio-proxy")
		require.Contains(t, s.nudge().ends(wfv1.WorkflowError).step("main").node.Message, "istio-proxy has exited")
	})
}

func TestDeathByTerminate(t *testing.T) {
	t.Parallel()
	t.Run("istio drains", func(t *testing.T) {
		t.Parallel()
		s := sleeper(t, world{Mesh: istio}, "", "")
		s.shutDown(wfv1.ShutdownStrategyTerminate)
		s.endsSoon(time.Now(), wfv1.WorkflowFailed).lastReport().intact()
		require.Contains(t, s.proxyLog(), standin.EventSignalled)
	})
	t.Run("no exec", func(t *testing.T) {
		t.Parallel()
		s := sleeper(t, world{Mesh: istio, NoExec: true}, admin, "  "+executorEnv("MESHWAIT_WATCH_WORKFLOW", "true"))
		s.shutDown(wfv1.ShutdownStrategyTerminate)
		s.endsSoon(time.Now(), wfv1.WorkflowFailed).lastReport().intact().proxyQuit()
	})
}

func TestStopWithNoExecSparesTheExitHandler(t *testing.T) {
	t.Parallel()
	watch := "\n  " + executorEnv("MESHWAIT_WATCH_WORKFLOW", "true")
	s := sleeper(t, world{NoExec: true}, admin+"onExit: handler\n", watch+producer("handler", 1000, "sleep 3", "")+watch)
	s.shutDown(wfv1.ShutdownStrategyStop)
	// The workflow's own phase is Failed or Error, by a race inside the controller.
	require.Equal(t, wfv1.NodeSucceeded, s.completes().step("handler").intact().node.Phase)
	require.EqualValues(t, 143, s.status("main").State.Terminated.ExitCode)
}

func TestDeathByDeadline(t *testing.T) {
	t.Parallel()
	s := sleeper(t, world{Mesh: istio}, "", "")
	// The kubelet enforces a pod's deadline, and signals the proxy together with the step.
	_, err := kubectl("", "patch", "-n", subject, "pod", s.pod.Name, "-p", `{"spec":{"activeDeadlineSeconds":1}}`)
	require.NoError(t, err)
	s = s.endsSoon(time.Now(), wfv1.WorkflowFailed).intact()
	require.Contains(t, s.node.Message, "deadline")
	require.Contains(t, s.proxyLog(), standin.EventSignalled)
}

func TestDeathByDeletion(t *testing.T) {
	t.Parallel()
	s := sleeper(t, world{Mesh: istio}, "", "")
	require.NoError(t, kube.CoreV1().Pods(subject).Delete(t.Context(), s.pod.Name, metav1.DeleteOptions{}))
	require.True(t, s.completes().Status.Phase == wfv1.WorkflowFailed || s.Status.Phase == wfv1.WorkflowError)
	require.Contains(t, string(s.object(s.Name+"/"+s.pod.Name+"/main.log")), "/tmp/out")
	require.NotEmpty(t, s.object(s.Name+"/"+s.pod.Name+"/out.tgz"))
}

func TestKillCommandAnnotationsKeepTheProxy(t *testing.T) {
	t.Parallel()
	for _, m := range []standin.Mesh{istio, linkerd} {
		t.Run(m.Flavour, func(t *testing.T) {
			t.Parallel()
			m.Rate = 2 * megabyte // The upload outlasts Istio's drain.
			s := submitTo(t, subject, world{Mesh: m}, example(t, "keep-controller-off-proxy.yaml")).step("main").awaitLog("main", "/tmp/out")
			s.shutDown(wfv1.ShutdownStrategyStop)
			s.ends(wfv1.WorkflowFailed).proxyQuit().step("main").lastReport().intact()
		})
	}
}

func TestFullRunDirectory(t *testing.T) {
	t.Parallel()
	s := submit(t, hostile, `podSpecPatch: '{volumes: [{name: var-run-argo, emptyDir: {medium: Memory, sizeLimit: 16Mi}}]}'
templates:`+producer("main", megabyte, "", "cat /dev/zero > /var/run/argo/fill || seq 20000")).ends(wfv1.WorkflowError).proxyQuit().step("main").intact()
	require.Contains(t, s.node.Message, "captured only in part")
	require.Equal(t, "0", *s.node.Outputs.ExitCode)
}

// forwarded is an S3 location behind a proxy that runs outside the pod, for a slow store with no mesh.
func forwarded(t testing.TB, proxy *standin.Proxy, key string) string {
	proxy.Event = func(string) {}
	address, err := proxy.Forward(nodeIP+":0", nodeIP+":9000")
	require.NoError(t, err)
	t.Cleanup(proxy.Exit)
	return strings.Replace(location(key), nodeIP+":9000", address, 1)
}

func slowStore(t *testing.T, rate int) string {
	return "  archiveLocation: {archiveLogs: true, s3: " + forwarded(t, &standin.Proxy{Rate: rate}, "{{workflow.name}}/{{pod.name}}") + "}\n"
}

func TestNoMeshNothingIsLost(t *testing.T) {
	t.Parallel()
	t.Run("stop during a 90s upload", func(t *testing.T) {
		t.Parallel()
		s := submit(t, world{}, "templates:"+producer("main", 90*megabyte, "", "")+slowStore(t, megabyte)).step("main").awaitLog("wait", "saved artifact main-logs")
		s.shutDown(wfv1.ShutdownStrategyStop)
		s = s.ends(wfv1.WorkflowFailed).step("main").lastReport().intact()
		main, wait := s.status("main").State.Terminated, s.status("wait").State.Terminated
		require.Zero(t, main.ExitCode)
		require.Greater(t, wait.FinishedAt.Sub(main.FinishedAt.Time), 30*time.Second, "the signal came with most of the upload to go")
	})
	const probe = "livenessProbe: {exec: {command: [sh, -c, 'test ! -e /tmp/ended']}, periodSeconds: 1, timeoutSeconds: 20, failureThreshold: 1}"
	for name, where := range map[string]string{
		"liveness probe":            "    " + probe + "\n  podSpecPatch: '{terminationGracePeriodSeconds: 5}'\n",
		"liveness probe in a patch": "  podSpecPatch: \"{terminationGracePeriodSeconds: 15, containers: [{name: main, " + probe + "}]}\"\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := submit(t, world{}, "templates:"+producer("main", 90*megabyte, "", "touch /tmp/ended")+where+slowStore(t, 3*megabyte)).succeeds().step("main").intact()
			require.True(t, s.status("main").State.Terminated.FinishedAt.Before(&s.status("wait").State.Terminated.FinishedAt), "the probe ended the hold")
		})
	}
	t.Run("background writer", func(t *testing.T) {
		t.Parallel()
		s := submit(t, world{}, `templates:
- name: main
  outputs: {artifacts: [{name: out, path: /tmp/out}]}
  container: {image: $BOX, command: [sh, -c, "mkdir /tmp/out; echo kept > /tmp/out/a; (while :; do echo more >> /tmp/out/b; done) & sleep 1"]}`).succeeds().step("main")
		require.Equal(t, "kept\n", s.files("out")["out/a"])
		require.Contains(t, s.files("out")["out/b"], "more\n")
	})
	t.Run("main starts after the readiness timeout", func(t *testing.T) {
		t.Parallel()
		// The kubelet starts nothing else until this hook returns, as with a slow image pull.
		r := submit(t, world{}, "templates:"+producer("main", megabyte, "", "")+`  podSpecPatch: '{containers: [{name: wait,
    env: [{name: MESHWAIT_READY_TIMEOUT, value: 2s}], lifecycle: {postStart: {sleep: {seconds: 8}}}}]}'`)
		s := r.succeeds().step("main").intact()
		require.Greater(t, s.status("main").State.Terminated.StartedAt.Sub(s.status("wait").State.Terminated.StartedAt.Time), 2*time.Second)
	})
}

func TestFanOut(t *testing.T) {
	w := world{Mesh: standin.Mesh{Flavour: standin.Linkerd, NoShell: true, Delay: 2 * time.Second, Resets: 2 * time.Second, Flaky: 0.3}}
	r := submit(t, w, fmt.Sprintf(`templates:
- name: all
  steps: [[{name: one, template: one, withSequence: {count: "%d"}}]]`, *fanOut)+producer("one", megabyte, "", ""))
	r.patience = 15 * time.Minute
	pods := r.succeeds().proxyQuit().pods()
	require.Len(t, pods, *fanOut)
	var logs string
	for _, pod := range pods {
		logs += step{r, r.Status.Nodes[pod.Annotations[nodeAnnotation]], pod}.intact().proxyLog()
	}
	flaky, resets := strings.Count(logs, " flaky\n"), strings.Count(logs, standin.EventConnReset)
	t.Logf("%d steps met %d faults on the store and %d on the API", *fanOut, flaky, resets)
	require.Positive(t, flaky+resets)
}
