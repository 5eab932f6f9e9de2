//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshwait/meshwait/test/standin"
)

const admin = "serviceAccountName: admin\n"

// addVolumes makes persistent volumes for claims to bind to, as the cluster has no provisioner.
func addVolumes(t *testing.T, n int) {
	for range n {
		_, err := kubectl(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {generateName: scratch-},
spec: {capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %q}}}`, t.TempDir()), "create", "-f", "-")
		require.NoError(t, err)
	}
}

func TestPodsResourceThenScriptThenSharedVolume(t *testing.T) {
	t.Parallel()
	addVolumes(t, 1)
	r := submit(t, hostile, admin+`
volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
templates:
- name: all
  steps:
  - [{name: create, template: create}]
  - [{name: await, template: await, arguments: {parameters: [{name: map, value: "{{steps.create.outputs.parameters.name}}"}]}}]
  - [{name: read, template: read}]
- name: create
  resource:
    action: create
    setOwnerReference: true
    successCondition: data.state == made
    manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: made-}, data: {state: made}}"
  outputs: {parameters: [{name: name, valueFrom: {jsonPath: "{.metadata.name}"}}]}
- name: await
  inputs: {parameters: [{name: map}]}
  volumes: [{name: map, configMap: {name: "{{inputs.parameters.map}}", optional: true}}]
  script:
    image: $BOX
    command: [sh]
    source: until [ -e /map/state ]; do sleep 1; done; cp /map/state /work/state
    volumeMounts: [{name: work, mountPath: /work}, {name: map, mountPath: /map}]
- name: read
  container: {image: $BOX, command: [cat, /work/state], volumeMounts: [{name: work, mountPath: /work}]}`).succeeds().proxyQuit()
	require.Regexp(t, `^made-\w{5}$`, r.step("create").parameter("name"))
	require.Contains(t, r.step("create").storedLog(), "kubectl create")
	require.Equal(t, "made", r.step("read").storedLog())
}

// Without archived logs a resource pod has no wait, and the emissary sees to the proxy.
func TestPodsResourceActionsWithoutWait(t *testing.T) {
	t.Parallel()
	templates := `
- name: all
  steps: [[{name: a, template: apply}], [{name: b, template: patch}], [{name: c, template: replace}], [{name: d, template: get}], [{name: e, template: delete}]]`
	for _, action := range []string{"apply", "patch", "replace", "get", "delete"} {
		templates += fmt.Sprintf(`
- name: %s
  archiveLocation: {archiveLogs: false, raw: {data: unused}}
  resource: {action: %[1]s, manifest: "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{workflow.name}}'}\ndata: {by: %[1]s}"}`, action)
		if action != "delete" {
			templates += "\n  outputs: {parameters: [{name: by, valueFrom: {jqFilter: .data.by}}]}"
		}
	}
	r := submit(t, hostile, admin+"templates:"+templates).succeeds().proxyQuit()
	for action, by := range map[string]string{"apply": "apply", "patch": "patch", "replace": "replace", "get": "replace"} {
		require.Equal(t, by, r.step(action).parameter("by"))
		require.Len(t, r.step(action).pod.Spec.Containers, 2, "main and the proxy")
	}
	_, err := kube.CoreV1().ConfigMaps(subject).Get(t.Context(), r.Name, metav1.GetOptions{})
	require.ErrorContains(t, err, "not found")
}

func TestPodsResourceFails(t *testing.T) {
	t.Parallel()
	for message, resource := range map[string]string{
		"failure condition": `{action: create, setOwnerReference: true, failureCondition: data.a == b, successCondition: data.a == c,
    manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: bad-}, data: {a: b}}"}`,
		// Argo's kubectl goes on after this error, and panics.
		"Argo's library": `{action: patch, flags: [--kubeconfig=/absent, configmap, x], manifest: "{data: {a: b}}"}`,
	} {
		t.Run(message, func(t *testing.T) {
			t.Parallel()
			s := submit(t, hostile, admin+"templates:\n- name: main\n  archiveLocation: {archiveLogs: false, raw: {data: unused}}\n  resource: "+resource).
				ends(wfv1.WorkflowFailed).proxyQuit().step("main")
			require.Contains(t, s.node.Message, message)
		})
	}
}

func TestPodsResourceFromArtifactThroughResets(t *testing.T) {
	t.Parallel()
	w := hostile
	w.Resets = w.Delay * 2
	s := submit(t, w, admin+`templates:
- name: main
  inputs:
    artifacts:
    - name: manifest
      path: /tmp/manifest.yaml
      raw: {data: "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: once-, labels: {of: '{{workflow.name}}'}}}"}
  resource: {action: create, manifestFrom: {artifact: {name: manifest}}}`).succeeds().proxyQuit().step("main")
	require.Contains(t, s.proxyLog(), standin.EventConnReset)
	made, err := kube.CoreV1().ConfigMaps(subject).List(t.Context(), metav1.ListOptions{LabelSelector: "of=" + s.Name})
	require.NoError(t, err)
	require.Len(t, made.Items, 1)
}

func put(t *testing.T, bucket, key, data string) {
	_, err := store.PutObject(t.Context(), bucket, key, strings.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	require.NoError(t, err)
}

func location(key string) string {
	return fmt.Sprintf(`{endpoint: "%s:9000", bucket: %s, key: %q, insecure: true, accessKeySecret: {name: s3, key: user}, secretKeySecret: {name: s3, key: password}}`,
		nodeIP, subject, key)
}

func TestPodsData(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"data/a.csv", "data/b.txt", "data/sub/c.csv", "data2/d.csv"} {
		put(t, subject, key, "x")
	}
	s := submit(t, hostile, `templates:
- name: main
  data:
    source: {artifactPaths: {name: source, s3: `+location("data")+`}}
    transformation: [{expression: "filter(data, {# endsWith '.csv'})"}]`).succeeds().proxyQuit().step("main")
	require.Equal(t, `["data/a.csv","data/sub/c.csv"]`, *s.node.Outputs.Result)
}

func TestPodsAgent(t *testing.T) {
	t.Parallel()
	apply(t, subject, `{apiVersion: v1, kind: ConfigMap,
metadata: {name: hello-executor-plugin, labels: {workflows.argoproj.io/configmap-type: ExecutorPlugin}},
data: {sidecar.container: '{name: hello, image: "`+standin.ImageNoShell+`", command: [standin, plugin], ports: [{containerPort: 4355}],
  securityContext: {runAsUser: 8737}, resources: {requests: {cpu: 10m}, limits: {memory: 64Mi}}}'}}`)
	var calls atomic.Int32
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "call ", calls.Add(1)) }))
	r := submit(t, hostile, admin+`templates:
- name: both
  steps: [[{name: http, template: http}, {name: plugin, template: plugin}]]
- {name: http, http: {url: "`+url+`"}}
- {name: plugin, plugin: {hello: {}}}`).succeeds()
	require.Equal(t, "call 1", *r.Status.Nodes.FindByDisplayName("http").Outputs.Result)
	require.Equal(t, "from the plugin", r.Status.Nodes.FindByDisplayName("plugin").Message)
}

func TestPodsArtifactGC(t *testing.T) {
	t.Parallel()
	r := submit(t, hostile, admin+"artifactGC: {strategy: OnWorkflowCompletion, serviceAccountName: admin}\ntemplates:"+producer("main", megabyte, "", ""))
	r.until("the artifact is collected", func() bool {
		out := r.refresh().Status.Nodes[r.Name].Outputs.GetArtifactByName("out")
		return out != nil && out.Deleted && len(r.Finalizers) == 0
	})
	_, err := store.StatObject(t.Context(), subject, r.succeeds().Status.Nodes[r.Name].Outputs.GetArtifactByName("out").S3.Key, minio.StatObjectOptions{})
	require.Equal(t, "NoSuchKey", minio.ToErrorResponse(err).Code)
}

func containerSet(second string) string {
	return `templates:
- name: set
  volumes: [{name: work, emptyDir: {}}]
  outputs: {artifacts: [{name: out, path: /tmp/out}]}
  containerSet:
    volumeMounts: [{name: work, mountPath: /work}]
    retryStrategy: {retries: 1}
    containers:
    - {name: main, image: $BOX, command: [sh, -c, "echo data | tee /work/f > /tmp/out; sha256sum /tmp/out"]}
    - {name: second, image: $BOX, dependencies: [main], command: [sh, -c, "` + second + `"]}
    - {name: third, image: $BOX, command: [sh, -c, "until [ -e /work/done ]; do sleep 1; done"]}`
}

func TestPodsContainerSet(t *testing.T) {
	t.Parallel()
	s := submit(t, hostile, containerSet("cat /work/f; touch /work/done")).succeeds().proxyQuit().step("set").intact()
	require.Equal(t, "data\n", string(s.artifact("second-logs")))
}

func TestPodsContainerSetMemberFails(t *testing.T) {
	t.Parallel()
	s := submit(t, hostile, containerSet("echo try; exit 5")).ends(wfv1.WorkflowFailed).proxyQuit().step("set").intact()
	require.Equal(t, "try\ntry\n", string(s.artifact("second-logs")))
	require.EqualValues(t, 5, s.status("second").State.Terminated.ExitCode)
	require.EqualValues(t, 143, s.status("third").State.Terminated.ExitCode)
}

func TestPodsDaemon(t *testing.T) {
	t.Parallel()
	r := submit(t, hostile, `templates:
- name: both
  steps:
  - [{name: server, template: server}]
  - [{name: client, template: client, arguments: {parameters: [{name: ip, value: "{{steps.server.ip}}"}]}}]
- name: server
  daemon: true
  container:
    image: $BOX
    command: [sh, -c, "echo served | tee /tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
- name: client
  inputs: {parameters: [{name: ip}]}
  container: {image: $BOX, command: [wget, -qO-, "http://{{inputs.parameters.ip}}:8080/"]}`).succeeds().proxyQuit()
	require.Equal(t, "served\n", r.step("client").storedLog())
	require.Equal(t, "served\n", string(r.object(r.Name+"/"+r.step("server").pod.Name+"/main.log")))
}

func TestPodsOwnSidecarAndInitContainer(t *testing.T) {
	t.Parallel()
	s := submit(t, hostile, `templates:
- name: main
  inputs: {artifacts: [{name: in, path: /in/text, raw: {data: input}}]}
  volumes: [{name: work, emptyDir: {}}]
  initContainers: [{name: prepare, image: $BOX, command: [cp, /in/text, /work/index.html], mirrorVolumeMounts: true}]
  sidecars: [{name: web, image: $BOX, command: [sh, -c, "`+networkCall+` && exec httpd -f -p 8080 -h /work"], mirrorVolumeMounts: true}]
  container:
    image: $BOX
    command: [sh, -c, "until wget -qO- http://127.0.0.1:8080/ 2>/dev/null; do sleep 0.2; done"]
    volumeMounts: [{name: work, mountPath: /work}]`).succeeds().proxyQuit().step("main")
	require.Equal(t, "input", s.storedLog())
}

func TestTemplateRestrictedOtherUserReadOnlyRoot(t *testing.T) {
	t.Parallel()
	const locked = `allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}`
	s := submit(t, world{}, `
securityContext: {runAsNonRoot: true, runAsUser: 8737, seccompProfile: {type: RuntimeDefault}}
podSpecPatch: '{initContainers: [{name: init, securityContext: {`+locked+`}}], containers: [{name: wait, securityContext: {`+locked+`}}]}'
templates:
- name: main
  inputs: {artifacts: [{name: in, path: /in/text, raw: {data: input}}]}
  outputs:
    parameters: [{name: id, valueFrom: {path: /dev/shm/private/id}}]
    artifacts: [{name: out, path: /dev/shm/private}, {name: files, path: /dev/shm/private, archive: {none: {}}}]
  script:
    image: $BOX
    command: [sh, -e]
    source: umask 077; mkdir /dev/shm/private; id -u > /dev/shm/private/id; cat /in/text
    securityContext: {runAsUser: 1234, `+locked+`}`).succeeds().step("main")
	require.Equal(t, [2]string{"1234", "input"}, [2]string{s.parameter("id"), s.storedLog()})
	require.Equal(t, map[string]string{"private/id": "1234\n"}, s.files("out"))
	require.Equal(t, "1234\n", string(s.object(s.node.Outputs.GetArtifactByName("files").S3.Key+"/id")))

	// The API server's own admission confirms that this very pod meets the profile.
	apply(t, "default", `{apiVersion: v1, kind: Namespace, metadata: {name: restricted, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
	apply(t, "restricted", `{apiVersion: v1, kind: ServiceAccount, metadata: {name: probe}}`)
	s.pod.ObjectMeta, s.pod.Spec.ServiceAccountName = metav1.ObjectMeta{Name: "copy"}, "probe"
	_, err := kube.CoreV1().Pods("restricted").Create(t.Context(), &s.pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
}

func TestTemplateUnreadableFileIsAnError(t *testing.T) {
	t.Parallel()
	s := submit(t, world{}, `templates:
- name: main
  outputs: {artifacts: [{name: out, path: /tmp/out}]}
  container: {image: $BOX, securityContext: {runAsUser: 1234}, command: [sh, -c, "mkdir /tmp/out; cd /tmp/out; touch a locked z; chmod 0 locked"]}`).
		ends(wfv1.WorkflowError).step("main")
	require.Contains(t, s.node.Message, "/tmp/out/locked: permission denied")
	require.Nil(t, s.node.Outputs.GetArtifactByName("out"))
}

func TestTemplateOffloadedWithTerminal(t *testing.T) {
	t.Parallel()
	s := submit(t, world{}, `templates:
- name: main
  container: {image: $BOX, tty: true, stdin: true, command: [sh, -c], args: ['tty; wc -c < "${0#@}"', `+strings.Repeat("x", 140_000)+`]}`).succeeds().step("main")
	require.Regexp(t, `^/dev/pts/\d+\r\n140000\r\n$`, s.storedLog())
}

func TestTemplateSharedProcessNamespace(t *testing.T) {
	t.Parallel()
	submit(t, hostile, "podSpecPatch: '{shareProcessNamespace: true}'\ntemplates:"+producer("main", megabyte, "setsid sleep 600 &", "")).
		succeeds().proxyQuit().step("main").intact()
}

func TestPatchOneTemplate(t *testing.T) {
	t.Parallel()
	const keepOff = "workflows.argoproj.io/kill-cmd-linkerd-proxy"
	for name, c := range map[string]struct {
		patch string
		world world
	}{
		"init and wait": {"", hostile},
		"wait alone":    {"{containers: [{name: wait, image: '" + ourImage + "'}]}", hostile},
		// The controller can signal this proxy, but the annotation keeps it off until the late proxy has carried the upload.
		"wait alone with annotation": {"{containers: [{name: wait, image: '" + ourImage + "'}]}", world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Delay: 10e9}}},
		"init alone":                 {"{initContainers: [{name: init, image: '" + ourImage + "'}]}", world{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wf := example(t, "one-template.yaml")
			if template := &wf.Spec.Templates[0]; c.patch != "" {
				template.PodSpecPatch = c.patch
				if !c.world.NoShell {
					template.Metadata.Annotations[keepOff] = example(t, "keep-controller-off-proxy.yaml").Spec.PodMetadata.Annotations[keepOff]
				}
			}
			s := submitTo(t, stock, c.world, wf).succeeds().step("main")
			require.Equal(t, map[string]string{"greeting": "hello\n"}, s.files("greeting"))
			require.Equal(t, "hello\n", s.storedLog())
			require.Nil(t, s.node.Outputs.GetArtifactByName("absent"))
			if c.world.Flavour != "" {
				s.proxyQuit()
			}
		})
	}
}
