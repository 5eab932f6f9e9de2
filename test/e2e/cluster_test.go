//go:build e2e

// Package e2e tests meshwait on a real cluster, with the real workflow controller and a stand-in mesh.
// Run it with "make e2e", which starts it inside the cluster's namespaces.
package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/argoproj/argo-workflows/v3/pkg/client/clientset/versioned"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/meshwait/meshwait/test/standin"
)

const (
	nodeIP     = "10.96.0.1"
	busybox    = "lab.local/busybox:1"
	ourImage   = "localhost/meshwait:dev"
	stockImage = "lab.local/argoexec:stock"

	// Each namespace has a controller and a bucket of its own name. These two differ only in the executor's image.
	stock    = "stock"
	meshwait = "meshwait"
	// meshed is a second namespace with meshwait, for tests that need the same names twice or change the configuration.
	meshed = "meshed"
)

var (
	state = os.Getenv("LAB_INSIDE")
	// subject is the namespace whose executor is under test.
	subject = cmp.Or(os.Getenv("E2E_EXECUTOR"), meshwait)

	kube  *kubernetes.Clientset
	argo  *versioned.Clientset
	store *minio.Client

	// worlds holds a world for each namespace/name of a workflow or job.
	worlds sync.Map
)

// world is what a workflow's pods find themselves in. The manifest knows nothing of it, as with a real injector.
type world struct {
	standin.Mesh
	// NoExec makes every exec into the pods fail.
	NoExec bool
}

func TestMain(m *testing.M) {
	// The cluster's addresses must never be dialled from outside its network namespace.
	if _, err := net.InterfaceByName("node0"); err != nil || state == "" {
		log.Fatal(`not inside the test cluster; run "make e2e"`)
	}
	if err := connect(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func connect() error {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(state, "kubeconfig"))
	if err != nil {
		return err
	}
	config.QPS = -1
	kube, argo = kubernetes.NewForConfigOrDie(config), versioned.NewForConfigOrDie(config)
	if store, err = newStore(9000); err != nil {
		return err
	}
	return serveWebhooks()
}

func newStore(port int) (*minio.Client, error) {
	return minio.New(fmt.Sprintf("%s:%d", nodeIP, port), &minio.Options{Creds: credentials.NewStaticV4("labuser", "labpassword", "")})
}

func kubectl(stdin string, args ...string) (string, error) {
	cmd := exec.Command("kubectl", args...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("kubectl %v: %w: %s", args, err, output)
	}
	return string(output), err
}

func apply(t *testing.T, namespace, manifest string) {
	t.Helper()
	_, err := kubectl(manifest, "apply", "-n", namespace, "-f", "-")
	require.NoError(t, err)
}

func serveWebhooks() error {
	certFile := filepath.Join(state, "pki/cert.pem")
	cert, err := tls.LoadX509KeyPair(certFile, filepath.Join(state, "pki/key.pem"))
	if err != nil {
		return err
	}
	l, err := tls.Listen("tcp", nodeIP+":8443", &tls.Config{Certificates: []tls.Certificate{cert}})
	if err != nil {
		return err
	}
	go func() { log.Fatal(http.Serve(l, http.HandlerFunc(review))) }()
	pem, err := os.ReadFile(certFile)
	if err != nil {
		return err
	}
	bundle, _ := json.Marshal(pem)
	var manifest string
	for kind, rule := range map[string]string{
		"Mutating": "operations: [CREATE], resources: [pods]", "Validating": "operations: [CONNECT], resources: [pods/exec]",
	} {
		manifest += fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: standin}, webhooks: [{
  name: standin.lab.local, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 30,
  clientConfig: {url: "https://%s:8443/", caBundle: %s}, rules: [{apiGroups: [""], apiVersions: [v1], %s}]}]}
`, kind, nodeIP, bundle, rule)
	}
	_, err = kubectl(manifest, "apply", "-f", "-")
	return err
}

func worldOf(namespace string, pod *corev1.Pod) world {
	found, _ := worlds.Load(namespace + "/" + cmp.Or(pod.Labels[workflowLabel], pod.Labels["job-name"]))
	w, _ := found.(world)
	return w
}

// review is the injector, and the guard that refuses exec.
func review(rw http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(rw, err.Error(), http.StatusBadRequest)
		return
	}
	request := review.Request
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	var pod corev1.Pod
	if request.Operation == admissionv1.Connect {
		if pod, err := kube.CoreV1().Pods(request.Namespace).Get(context.Background(), request.Name, metav1.GetOptions{}); err == nil {
			review.Response.Allowed = !worldOf(request.Namespace, pod).NoExec
		}
	} else if json.Unmarshal(request.Object.Raw, &pod) == nil {
		if w := worldOf(request.Namespace, &pod); w.Flavour != "" {
			w.InjectPod(&pod)
			spec, _ := json.Marshal(pod.Spec)
			annotations, _ := json.Marshal(pod.Annotations)
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch = fmt.Appendf(nil, `[{"op":"add","path":"/spec","value":%s},{"op":"add","path":"/metadata/annotations","value":%s}]`, spec, annotations)
		}
	}
	_ = json.NewEncoder(rw).Encode(review)
}

// serve starts a server that pods can reach, and returns its URL.
func serve(t *testing.T, handler http.Handler) string {
	l, err := net.Listen("tcp", nodeIP+":0")
	require.NoError(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return "http://" + l.Addr().String()
}

// daemon runs a program until the test ends.
func daemon(t *testing.T, env []string, program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func startMinIO(t *testing.T, dir string, port int, env []string, args ...string) {
	env = append(env, "MINIO_ROOT_USER=labuser", "MINIO_ROOT_PASSWORD=labpassword", "MINIO_UPDATE=off", "MINIO_BROWSER=off")
	daemon(t, env, "minio", append([]string{"server", dir, "--address", fmt.Sprintf("%s:%d", nodeIP, port)}, args...)...)
}
