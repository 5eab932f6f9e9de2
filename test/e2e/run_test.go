//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

const (
	workflowLabel  = "workflows.argoproj.io/workflow"
	nodeAnnotation = "workflows.argoproj.io/node-id"
	// patience is when a test calls a workflow hung.
	patience = 4 * time.Minute
	// linkerdSwitch is the one annotation that the README asks Linkerd's users for.
	linkerdSwitch = "podMetadata: {annotations: {" + standin.ShutdownAnnotation + ": enabled}}\n"
)

// run is one workflow on the cluster.
type run struct {
	t                   testing.TB
	namespace           string
	world               world
	store               *minio.Client
	patience, pollEvery time.Duration
	*wfv1.Workflow
}

// parse reads a workflow's spec, whose first template is its entry point.
func parse(t testing.TB, spec string) *wfv1.Workflow {
	t.Helper()
	var wf wfv1.Workflow
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(spec, "$BOX", `"`+busybox+`"`)), &wf.Spec))
	wf.Spec.Entrypoint = wf.Spec.Templates[0].Name
	return &wf
}

// example reads one of the project's examples, with the local busybox for the public one.
func example(t *testing.T, name string) *wfv1.Workflow {
	t.Helper()
	data, err := os.ReadFile("../../examples/" + name)
	require.NoError(t, err)
	var wf wfv1.Workflow
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(string(data), "image: busybox", "image: "+busybox)), &wf))
	return &wf
}

// submit starts a workflow under the executor that is being tested.
func submit(t *testing.T, w world, spec string) *run {
	t.Helper()
	if w.Flavour == standin.Linkerd && !w.NamespaceShutdown && !strings.Contains(spec, "podMetadata") {
		spec = linkerdSwitch + spec
	}
	return submitTo(t, subject, w, parse(t, spec))
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func submitTo(t testing.TB, namespace string, w world, wf *wfv1.Workflow) *run {
	t.Helper()
	if wf.Name == "" {
		name := notInName.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
		wf.Name = strings.Trim(name[:min(len(name), 30)], "-") + "-" + rand.String(5)
	}
	patches := []*string{&wf.Spec.PodSpecPatch}
	for i := range wf.Spec.Templates {
		patches = append(patches, &wf.Spec.Templates[i].PodSpecPatch)
	}
	for _, patch := range patches {
		// The controller takes a patch that starts with a brace for JSON, and the tests write YAML's flow style.
		if data, err := yaml.YAMLToJSON([]byte(*patch)); err == nil && strings.HasPrefix(*patch, "{") && !strings.Contains(*patch, "{{") {
			*patch = string(data)
		}
	}
	worlds.Store(namespace+"/"+wf.Name, w)
	workflows := argo.ArgoprojV1alpha1().Workflows(namespace)
	created, err := workflows.Create(t.Context(), wf, metav1.CreateOptions{})
	require.NoError(t, err)
	r := &run{t: t, namespace: namespace, world: w, store: store, patience: patience, pollEvery: 400 * time.Millisecond, Workflow: created}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.describe())
		}
		_ = workflows.Delete(context.Background(), wf.Name, metav1.DeleteOptions{})
	})
	return r
}

func (r *run) until(what string, done func() bool) {
	r.t.Helper()
	for end := time.Now().Add(r.patience); !done(); time.Sleep(r.pollEvery) {
		require.True(r.t, time.Now().Before(end), "gave up waiting until %s", what)
	}
}

func (r *run) refresh() *run {
	if wf, err := argo.ArgoprojV1alpha1().Workflows(r.namespace).Get(context.Background(), r.Name, metav1.GetOptions{}); err == nil {
		r.Workflow = wf
	}
	return r
}

func (r *run) pods() []corev1.Pod {
	list, err := kube.CoreV1().Pods(r.namespace).List(context.Background(), metav1.ListOptions{LabelSelector: workflowLabel + "=" + r.Name})
	require.NoError(r.t, err)
	return list.Items
}

func statuses(pod corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func podEnded(pod corev1.Pod) bool {
	return (pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed) &&
		!slices.ContainsFunc(statuses(pod), func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
}

// completes waits until the workflow has ended and no container of it runs.
func (r *run) completes() *run {
	r.t.Helper()
	r.until("the workflow ends", func() bool { return r.refresh().Status.Fulfilled() })
	r.until("no container runs", func() bool { return !slices.ContainsFunc(r.pods(), func(p corev1.Pod) bool { return !podEnded(p) }) })
	return r.refresh()
}

func (r *run) ends(phase wfv1.WorkflowPhase) *run {
	r.t.Helper()
	require.Equal(r.t, phase, r.completes().Status.Phase, r.Status.Message)
	return r
}

func (r *run) succeeds() *run {
	r.t.Helper()
	return r.ends(wfv1.WorkflowSucceeded)
}

// shutDown waits until the controller sees the step running: it would delete a pod that it takes for pending.
func (r *run) shutDown(strategy wfv1.ShutdownStrategy) {
	r.until("the step is running", func() bool { return r.step("main").node.Phase == wfv1.NodeRunning })
	_, err := argo.ArgoprojV1alpha1().Workflows(r.namespace).Patch(r.t.Context(), r.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"shutdown":%q}}`, strategy), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

// step is one pod of a run.
type step struct {
	*run
	node wfv1.NodeStatus
	pod  corev1.Pod
}

// step finds the pod of a template, and waits for it to be made.
func (r *run) step(template string) (s step) {
	r.t.Helper()
	r.until("template "+template+" has a pod", func() bool {
		for _, pod := range r.refresh().pods() {
			if node := r.Status.Nodes[pod.Annotations[nodeAnnotation]]; node.TemplateName == template {
				s = step{r, node, pod}
				return true
			}
		}
		require.NotContains(r.t, r.Status.Message, "PodSpecPatch")
		return false
	})
	return s
}

func podLog(pod corev1.Pod, container string) string {
	data, _ := kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: container}).DoRaw(context.Background())
	return string(data)
}

func (s step) log(container string) string { return podLog(s.pod, container) }

// lastLoggedAt returns when the runtime read the text, which must be among a container's last lines.
func (s step) lastLoggedAt(container, text string) time.Time {
	s.t.Helper()
	options := &corev1.PodLogOptions{Container: container, Timestamps: true, TailLines: new(int64(10))}
	data, err := kube.CoreV1().Pods(s.namespace).GetLogs(s.pod.Name, options).DoRaw(s.t.Context())
	require.NoError(s.t, err)
	match := regexp.MustCompile(`(?m)^(\S+) .*` + text).FindSubmatch(data)
	require.NotNil(s.t, match, "%s did not print %q", container, text)
	at, err := time.Parse(time.RFC3339Nano, string(match[1]))
	require.NoError(s.t, err)
	return at
}

func (s step) awaitLog(container, text string) step {
	s.t.Helper()
	s.until(container+" prints "+text, func() bool {
		log := s.log(container)
		return strings.Contains(log, text) && !strings.HasPrefix(log, `{"kind":"Status"`)
	})
	return s
}

func (s step) status(container string) corev1.ContainerStatus {
	s.t.Helper()
	pod, err := kube.CoreV1().Pods(s.namespace).Get(s.t.Context(), s.pod.Name, metav1.GetOptions{})
	require.NoError(s.t, err)
	i := slices.IndexFunc(statuses(*pod), func(status corev1.ContainerStatus) bool { return status.Name == container })
	require.GreaterOrEqual(s.t, i, 0, "no container %s", container)
	return statuses(*pod)[i]
}

func (s step) proxyLog() string {
	name, _, _ := s.world.Identity()
	return s.log(name)
}

// proxyQuit requires that each meshed pod's proxy left by its hook, with no signal from the controller before it.
func (r *run) proxyQuit() *run {
	r.t.Helper()
	for _, pod := range r.pods() {
		before, _, quit := strings.Cut(step{run: r, pod: pod}.proxyLog(), " "+standin.EventQuit+"\n")
		require.True(r.t, quit, "the proxy of %s was not told to quit", pod.Name)
		require.NotContains(r.t, before, standin.EventSignalled, pod.Name)
	}
	return r
}

func (r *run) object(key string) []byte {
	r.t.Helper()
	object, err := r.store.GetObject(r.t.Context(), r.namespace, key, minio.GetObjectOptions{})
	require.NoError(r.t, err)
	data, err := io.ReadAll(object)
	require.NoError(r.t, err, key)
	return data
}

// lastReport takes the outputs from the bucket's side, for a workflow that the controller closed without waiting for them.
func (s step) lastReport() step {
	s.t.Helper()
	require.Zero(s.t, s.status("wait").State.Terminated.ExitCode, "wait saved and reported everything")
	s.node.Outputs = &wfv1.Outputs{}
	for name, file := range map[string]string{"main-logs": "main.log", "out": "out.tgz"} {
		key := s.Name + "/" + s.pod.Name + "/" + file
		s.node.Outputs.Artifacts = append(s.node.Outputs.Artifacts, wfv1.Artifact{Name: name, ArtifactLocation: wfv1.ArtifactLocation{S3: &wfv1.S3Artifact{Key: key}}})
	}
	return s
}

// artifact returns the stored bytes of an artifact that the node reports.
func (s step) artifact(name string) []byte {
	s.t.Helper()
	artifact := s.node.Outputs.GetArtifactByName(name)
	require.NotNil(s.t, artifact, "artifact %s was not reported", name)
	return s.object(artifact.S3.Key)
}

func (s step) storedLog() string {
	s.t.Helper()
	return string(s.artifact("main-logs"))
}

func (s step) files(name string) map[string]string {
	s.t.Helper()
	files, err := rig.Untar(s.artifact(name))
	require.NoError(s.t, err)
	return files
}

func (s step) parameter(name string) string {
	s.t.Helper()
	require.NotNil(s.t, s.node.Outputs)
	i := slices.IndexFunc(s.node.Outputs.Parameters, func(p wfv1.Parameter) bool { return p.Name == name })
	require.GreaterOrEqual(s.t, i, 0, "parameter %s was not reported", name)
	return s.node.Outputs.Parameters[i].GetValue()
}

// intact requires that the artifact "out" holds the bytes whose SHA-256 the command printed to its stored log.
func (s step) intact() step {
	s.t.Helper()
	out := s.files("out")["out"]
	require.NotEmpty(s.t, out)
	require.Contains(s.t, s.storedLog(), fmt.Sprintf("%x", sha256.Sum256([]byte(out))))
	return s
}

// producer is a template that runs before, writes size random bytes as the artifact "out", prints their digest, and runs after.
func producer(name string, size int, before, after string) string {
	return fmt.Sprintf(`
- name: %s
  outputs: {artifacts: [{name: out, path: /tmp/out}]}
  container:
    image: $BOX
    command: [sh, -ec, %q]
`, name, fmt.Sprintf("%s\nhead -c %d /dev/urandom > /tmp/out; sha256sum /tmp/out\n%s", before, size, after))
}

// roundTrip is a workflow whose step "read" prints the digest of what step "write" stored.
func roundTrip(size int) string {
	return `templates:
- name: both
  steps:
  - [{name: write, template: write}]
  - [{name: read, template: read, arguments: {artifacts: [{name: in, from: "{{steps.write.outputs.artifacts.out}}"}]}}]
- name: read
  inputs: {artifacts: [{name: in, path: /tmp/out}]}
  script: {image: $BOX, command: [sh], source: sha256sum /tmp/out}` + producer("write", size, "", "")
}

// readWhatWasWritten checks a roundTrip.
func (r *run) readWhatWasWritten() *run {
	r.t.Helper()
	require.Contains(r.t, r.step("read").storedLog(), fmt.Sprintf("%x", sha256.Sum256([]byte(r.step("write").intact().files("out")["out"]))))
	return r
}

func (r *run) describe() string {
	var text strings.Builder
	fmt.Fprintf(&text, "workflow %s/%s: %s %s\n", r.namespace, r.Name, r.refresh().Status.Phase, r.Status.Message)
	for _, node := range r.Status.Nodes {
		fmt.Fprintf(&text, "node %s: %s %s\n", node.DisplayName, node.Phase, node.Message)
	}
	pods := r.pods()
	for _, pod := range pods[:min(len(pods), 4)] {
		for _, status := range statuses(pod) {
			what := "running"
			if end := status.State.Terminated; end != nil {
				what = fmt.Sprint("exit ", end.ExitCode, " ", end.Reason)
			} else if waiting := status.State.Waiting; waiting != nil {
				what = waiting.Reason + " " + waiting.Message
			}
			log := podLog(pod, status.Name)
			fmt.Fprintf(&text, "--- %s/%s: %s\n%s", pod.Name, status.Name, what, log[max(0, len(log)-1500):])
		}
	}
	return text.String()
}
