//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

var cni = world{Mesh: standin.Mesh{Flavour: standin.Istio, Layout: standin.CNI, Delay: 2 * time.Second, NoShell: true}}

func TestDeferredInputsGoThroughTheProxy(t *testing.T) {
	t.Parallel()
	var inputs, arguments string
	for name, c := range map[string][2]string{
		"big": {"out", "/job/big"}, "message": {"file", "/tmp/message"}, "text": {"file", "/job/in.txt"}, "file": {"file", "/job/in"},
		"dir": {"dir", "/job/dir"}, "dotted": {"dir", "/tmp/data.d"}, "plain": {"plain", "/job/plain"}, "on-volume": {"dir", "/work/dir"},
	} {
		inputs += fmt.Sprintf("{name: %s, path: %s}, ", name, c[1])
		arguments += fmt.Sprintf("{name: %s, from: '{{steps.write.outputs.artifacts.%s}}'}, ", name, c[0])
	}
	r := submit(t, cni, `templates:
- name: both
  steps: [[{name: write, template: write}], [{name: read, template: read, arguments: {artifacts: [`+arguments+`]}}]]
- name: write
  outputs:
    artifacts: [{name: out, path: /tmp/out}, {name: file, path: /tmp/dir/f}, {name: dir, path: /tmp/dir}, {name: plain, path: /tmp/dir, archive: {none: {}}}]
  container: {image: $BOX, command: [sh, -ec, "mkdir /tmp/dir; echo x > /tmp/dir/f; head -c 200000000 /dev/urandom > /tmp/out; sha256sum /tmp/out"]}
- name: read
  volumes: [{name: work, emptyDir: {}}]
  inputs: {artifacts: [`+inputs+`{name: git, path: /job/git, git: {repo: "`+gitServer(t)+`"}}]}
  container:
    image: $BOX
    command: [sh, -ec, "sha256sum /job/big; cat /tmp/message /job/in.txt /job/in /job/dir/f /tmp/data.d/f /job/plain/f /work/dir/f /job/git/f"]
    volumeMounts: [{name: work, mountPath: /work}]`).succeeds().proxyQuit()
	read := r.step("read")
	require.Equal(t, fmt.Sprintf("%x  /job/big\n", sha256.Sum256([]byte(r.step("write").intact().files("out")["out"])))+strings.Repeat("x\n", 7)+"cloned\n", read.storedLog())
	carried, err := strconv.Atoi(regexp.MustCompile(`carried (\d+)`).FindStringSubmatch(read.proxyLog())[1])
	require.NoError(t, err)
	require.Greater(t, carried, 200*megabyte)
}

// An artifact from outside the workflow carries no kind, so the guess can be wrong.
func TestDeferredInputOfUnknownKind(t *testing.T) {
	t.Parallel()
	put(t, subject, "foreign/file.tgz", string(rig.TarGz(map[string]string{"f": "file"})))
	put(t, subject, "foreign/dir.tgz", string(rig.TarGz(map[string]string{"d/f": "directory"})))
	spec := func(key, path, read string) string {
		return fmt.Sprintf("templates:\n- {name: main, inputs: {artifacts: [{name: in, path: %s, s3: {key: foreign/%s}}]}, container: {image: $BOX, command: [cat, %s]}}", path, key, read)
	}
	right, wrong := submit(t, cni, spec("dir.tgz", "/tmp/data.d", "/tmp/data.d/f")), submit(t, cni, spec("file.tgz", "/job/in", "/job/in"))
	require.Equal(t, "directory", right.succeeds().step("main").storedLog())
	s := wrong.ends(wfv1.WorkflowFailed).proxyQuit().step("main")
	require.Contains(t, s.node.Message, `meshwait.io/input-kinds: "in=file"`)
	require.NotContains(t, s.log("main"), "cat:")
}

// The Cloud SQL Auth Proxy is the real one, with a dummy token and every endpoint on loopback. Dapr is a stand-in.
func TestSidecarsMeshIsStoppedLast(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("cloud-sql-proxy")
	if err != nil {
		t.Skip("cloud-sql-proxy is not installed; run test/cluster/emulators.sh")
	}
	// Both are patched in, so their emissaries do not end them; and with no exec, only their hooks can end them.
	s := submit(t, world{Mesh: standin.Mesh{Flavour: standin.Istio, Delay: 2 * time.Second}, NoExec: true}, "templates:"+
		producer("main", megabyte, "wget -qO- http://127.0.0.1:9090/startup http://127.0.0.1:3500/v1.0/healthz/outbound", "")+`
  metadata: {annotations: {meshwait.io/sidecars: "cloud-sql-proxy, dapr"}}
  volumes: [{name: program, hostPath: {path: `+program+`}}]
  podSpecPatch: |
    containers:
    - {name: main}
    - {name: daprd, image: "`+standin.ImageNoShell+`", command: [standin, sidecar, dapr]}
    - name: sql
      image: "`+busybox+`"
      env: [{name: GCE_METADATA_HOST, value: "127.0.0.1:1"}]
      volumeMounts: [{name: program, mountPath: /cloud-sql-proxy}]
      command: [/cloud-sql-proxy, --token=dummy, --sqladmin-api-endpoint=http://127.0.0.1:1, --lazy-refresh, --disable-metrics, --disable-traces,
        --health-check, --quitquitquit, "project:region:instance?port=5432"]
  sidecars: [{name: keeps-the-volume, image: $BOX, command: ["true"], volumeMounts: [{name: program, mountPath: /program}]}]`).
		succeeds().proxyQuit().step("main").intact()
	require.Contains(t, s.log("sql"), "/quitquitquit received request")
	require.Contains(t, s.log("daprd"), standin.EventQuit)
	meshQuit := s.lastLoggedAt("istio-proxy", standin.EventQuit)
	require.True(t, s.lastLoggedAt("sql", "/quitquitquit received").Before(meshQuit.Add(time.Second)), "the runtime stamps a line only when it reads it")
	require.Less(t, regexp.MustCompile(`\S+ quit`).FindString(s.log("daprd")), regexp.MustCompile(`\S+ quit`).FindString(s.proxyLog()))
}

func TestSidecarsDeclaredProxyOutlivesASlowUpload(t *testing.T) {
	t.Parallel()
	wf := parse(t, "templates:"+producer("main", 30*megabyte, networkCall, ""))
	proxy, redirect := standin.Mesh{Flavour: standin.Istio, Delay: 3 * time.Second, Rate: 2 * megabyte}.Containers()
	template := &wf.Spec.Templates[0]
	template.Sidecars, template.InitContainers = []wfv1.UserContainer{{Container: proxy}}, []wfv1.UserContainer{{Container: redirect}}
	log := submitTo(t, subject, world{}, wf).succeeds().step("main").intact().log(proxy.Name)
	require.Regexp(t, `(?s)ready\n\S+ quit\n.*carried 3\d{7}\n`, log)
}

func TestSidecarsUsersOwnServersGetNoPOST(t *testing.T) {
	t.Parallel()
	const ports = "15000 15020 15021 4191 9901 9902 19000 20600 3500 9090 9091 8200"
	s := submit(t, world{}, "templates:"+producer("main", 1, "until wget -qO- http://127.0.0.1:8200/; do sleep 0.1; done", "")+`
  podSpecPatch: '{containers: [{name: main}, {name: mine, image: "`+standin.ImageWithShell+`", command: [standin, impostor, "`+ports+`"]}]}'`).succeeds().step("main")
	require.Contains(t, s.log("mine"), "GET /healthz/ready", "the servers were probed")
	require.NotContains(t, s.log("mine"), "POST")
	require.NotContains(t, s.log("wait"), "proxy")
}

func TestSidecarsPlainJob(t *testing.T) {
	t.Parallel()
	manifest, err := os.ReadFile("../../examples/job.yaml")
	require.NoError(t, err)
	w := world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Delay: 5 * time.Second, NoShell: true}}
	worlds.Store(subject+"/meshed-job", w)
	apply(t, subject, strings.NewReplacer("image: busybox", "image: "+busybox, "echo, hello", "sh, -c, '"+networkCall+" && echo hello'").Replace(string(manifest)))
	t.Cleanup(func() { _, _ = kubectl("", "delete", "-n", subject, "job", "meshed-job") })
	_, err = kubectl("", "wait", "-n", subject, "--for=condition=Complete", "--timeout="+patience.String(), "job/meshed-job")
	require.NoError(t, err)
	pods, err := kube.CoreV1().Pods(subject).List(t.Context(), metav1.ListOptions{LabelSelector: "job-name=meshed-job"})
	require.NoError(t, err)
	require.Contains(t, podLog(pods.Items[0], "job"), "hello\n")
	require.Contains(t, podLog(pods.Items[0], "linkerd-proxy"), " "+standin.EventQuit+"\n")
}

// A workflow's pod annotation beats the cluster's default, through the example's downward API variables.
func TestConfigMapAnnotations(t *testing.T) {
	patch, err := os.ReadFile("../../examples/controller-annotations.yaml")
	require.NoError(t, err)
	configure(t, string(patch))
	t.Cleanup(func() { configure(t, `{"data":{"executor":"{image: `+ourImage+`}"}}`) })
	w := world{Mesh: standin.Mesh{Flavour: standin.Istio, NeverReady: true}}
	s := submitTo(t, meshed, w, parse(t, "podMetadata: {annotations: {meshwait.io/ready-timeout: 2s}}\ntemplates:"+producer("main", 1, "", ""))).nudge().step("main")
	require.Contains(t, s.node.Message, "not ready after 2s: istio-proxy")
}
