// Package rig runs the real binaries through a step on loopback, with no root and no cluster.
// It stands in for the kubelet, the controller, the API server and the mesh; S3 is gofakes3.
package rig

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/meshwait/meshwait/test/standin"
)

// The step's identity, and the rig's own events.
const (
	Workflow       = "flow"
	WorkflowUID    = "flow-uid"
	NodeID         = "flow-1"
	Prefix         = "flow/step"
	CompletedLabel = "workflows.argoproj.io/report-outputs-completed"

	EventCreated   = "task result created"
	EventFinalised = "task result finalised"

	account = "var/run/secrets/kubernetes.io/serviceaccount/"

	// With no redirect to be had, a meshed pod reaches the servers through these ports of its proxy.
	apiFront, s3Front = "16443", "19000"
)

// Build compiles meshwait and its emissary into dir.
func Build(dir string, flags ...string) error {
	const cmd = "github.com/meshwait/meshwait/cmd/"
	args := slices.Concat([]string{"build", "-o", dir + "/"}, flags, []string{cmd + "meshwait", cmd + "meshwait-emissary"})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// Event is one line of a pod's timeline.
type Event struct {
	At   time.Time
	What string
}

// Pod is one step's directories, processes and surroundings.
type Pod struct {
	// Dir holds everything. Main's own file system is Dir/fs, which templates call $FS.
	Dir string
	API *API
	S3  *S3
	// Proxy is nil without a mesh. Set its faults before StartProxy.
	Proxy *standin.Proxy
	// Host is the pod's own loopback address.
	Host string
	// ExecutorEnv reaches init and wait, as executor.env does, and Env every container.
	ExecutorEnv, Env []string
	Template         wfv1.Template

	bin         string
	listening   sync.Once
	proxySpared atomic.Bool

	mu         sync.Mutex
	events     []Event
	containers map[string]*Container
	proxyUp    bool
	closed     bool
}

// NewPod lays a pod out in dir. The template is YAML; flavour is a mesh's, or empty.
func NewPod(bin, dir, flavour, template string) (*Pod, error) {
	p := &Pod{Dir: dir, bin: bin, Host: "127.0.0.1", S3: NewS3(false), containers: map[string]*Container{}}
	if runtime.GOOS == "linux" { // An address for each pod lets many have the meshes' well-known ports at once.
		p.Host = fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
	}
	p.API = NewAPI(p.Host, p.Note)
	api, store := p.API.Address(), p.S3.Address()
	if flavour != "" {
		p.Proxy = &standin.Proxy{Flavour: flavour, Host: p.Host, ShutdownOn: true, Event: func(what string) { p.Note("proxy " + what) }}
		api, store = net.JoinHostPort(p.Host, apiFront), net.JoinHostPort(p.Host, s3Front)
	}
	p.Env = []string{
		"PATH=" + os.Getenv("PATH"), "FS=" + p.FS(), "MESHWAIT_ROOT=" + dir, "MESHWAIT_LOOPBACK=" + p.Host,
		"AWS_EC2_METADATA_DISABLED=true",
		"ARGO_NODE_ID=" + NodeID, "ARGO_DEADLINE=0001-01-01T00:00:00Z", "GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}
	p.ExecutorEnv = []string{"ARGO_POD_NAME=step", "ARGO_WORKFLOW_NAME=" + Workflow, "ARGO_WORKFLOW_UID=" + WorkflowUID}
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(template, "$FS", p.FS())), &p.Template); err != nil {
		return p, err
	}
	secret := func(key string) *corev1.SecretKeySelector {
		return &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "s3"}, Key: key}
	}
	p.Template.ArchiveLocation = &wfv1.ArtifactLocation{ArchiveLogs: new(true), S3: &wfv1.S3Artifact{Key: Prefix, S3Bucket: wfv1.S3Bucket{
		Endpoint: store, Bucket: Bucket, Region: "us-east-1", Insecure: new(true), AccessKeySecret: secret("user"), SecretKeySecret: secret("password"),
	}}}
	return p, p.layOut(api)
}

// SecretKey is the store's password, which must never show up anywhere else.
const SecretKey = "rig-secret-key"

func (p *Pod) layOut(api string) error {
	var errs []error
	for _, dir := range []string{"var/run/argo", "argo/staging", "argo/inputs/artifacts", "mainctrfs", "tmp", "dev", "fs"} {
		errs = append(errs, os.MkdirAll(filepath.Join(p.Dir, dir), 0o755))
	}
	for _, mount := range p.Template.GetVolumeMounts() {
		errs = append(errs, os.MkdirAll(p.mirror(mount.MountPath), 0o755), p.mount(mount.MountPath))
	}
	return errors.Join(append(errs,
		p.WriteFile("argo/secret/s3/user", []byte("rig\n")),
		p.WriteFile("argo/secret/s3/password", []byte(SecretKey+"\n")),
		p.WriteFile("dev/termination-log", nil),
		p.WriteFile(account+"ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.API.Certificate().Raw})),
		p.WriteFile(account+"token", []byte("token")),
		p.WriteFile(account+"namespace", []byte("default")),
		p.reachAPIAt(api),
	)...)
}

func (p *Pod) reachAPIAt(address string) error {
	host, port, _ := net.SplitHostPort(address)
	p.Env = append(p.Env, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port)
	return p.WriteFile("kubeconfig", fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Config","current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],
"clusters":[{"name":"c","cluster":{"server":"https://%s","certificate-authority":"%sca.crt"}}]}`, address, account))
}

// BypassProxyForAPI exempts the API server from the mesh, as some clusters do.
func (p *Pod) BypassProxyForAPI() error { return p.reachAPIAt(p.API.Address()) }

// FS returns a path in main's own file system.
func (p *Pod) FS(elem ...string) string { return filepath.Join(p.Dir, "fs", filepath.Join(elem...)) }

// WriteFile makes a file, and its parents, below Dir.
func (p *Pod) WriteFile(name string, data []byte) error {
	path := filepath.Join(p.Dir, name)
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

func (p *Pod) mirror(path string) string { return filepath.Join(p.Dir, "mainctrfs", path) }

// mount stands in for a bind mount: main's path is a symlink to the mirror.
func (p *Pod) mount(path string) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(p.mirror(path), path))
}

// Init runs the init container and then, like the kubelet, mounts the inputs.
func (p *Pod) Init() (*Container, error) {
	template, err := json.Marshal(p.Template)
	if err != nil {
		return nil, err
	}
	c := p.Executor("init", []string{"ARGO_TEMPLATE=" + string(template)}, "init")
	if code := c.Wait(); code != 0 {
		return c, fmt.Errorf("init exited with %d: %s", code, c.Output())
	}
	for _, input := range p.Template.Inputs.Artifacts {
		onVolume := slices.ContainsFunc(p.Template.GetVolumeMounts(), func(m corev1.VolumeMount) bool { return strings.HasPrefix(input.Path, m.MountPath+"/") })
		if onVolume || !input.HasLocationOrKey() {
			continue
		}
		loaded := filepath.Join(p.Dir, "argo/inputs/artifacts", input.Name)
		_ = os.Mkdir(loaded, 0o755) // A missing subPath becomes a directory.
		if err := cmp.Or(os.MkdirAll(filepath.Dir(p.mirror(input.Path)), 0o755), os.Rename(loaded, p.mirror(input.Path)), p.mount(input.Path)); err != nil {
			return c, err
		}
	}
	return c, nil
}

// Executor starts a container of the executor's image.
func (p *Pod) Executor(name string, env []string, args ...string) *Container {
	args = append(args, "--loglevel", "info", "--log-format", "text", "--gloglevel", "0", "--kubeconfig="+filepath.Join(p.Dir, "kubeconfig"))
	return p.Start(name, slices.Concat(p.ExecutorEnv, env), filepath.Join(p.bin, "meshwait"), args...)
}

// StartWait starts the wait container.
func (p *Pod) StartWait() *Container { return p.Executor("wait", nil, "wait") }

// Wrap starts one of the user's containers under the emissary that init installed.
func (p *Pod) Wrap(name string, argv ...string) *Container {
	args := append([]string{"emissary", "--loglevel", "info", "--log-format", "text", "--gloglevel", "0", "--"}, argv...)
	return p.Start(name, nil, filepath.Join(p.Dir, "var/run/argo/argoexec"), args...)
}

// Shell is Wrap for a shell script.
func (p *Pod) Shell(name, script string) *Container { return p.Wrap(name, "sh", "-c", script) }

// ListenProxy opens the proxy's admin ports, if there is a proxy.
func (p *Pod) ListenProxy() (err error) {
	p.listening.Do(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.Proxy != nil && !p.closed {
			err = p.Proxy.Listen()
			p.proxyUp = true
		}
	})
	return err
}

// StartProxy makes the proxy, if there is one, carry traffic and say that it is ready.
func (p *Pod) StartProxy() error {
	if err := p.ListenProxy(); err != nil || !p.proxyRunning() {
		return err
	}
	for port, server := range map[string]string{apiFront: p.API.Address(), s3Front: p.S3.Address()} {
		if _, err := p.Proxy.Forward(net.JoinHostPort(p.Host, port), server); err != nil {
			return err
		}
	}
	p.Proxy.TurnReady()
	return nil
}

func (p *Pod) proxyRunning() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.proxyUp {
		return false
	}
	select {
	case <-p.Proxy.Done():
		return false
	default:
		return true
	}
}

// Terminate does what the controller does to a pod that it wants gone.
// Sparing the proxy acts as a kill-cmd annotation does, so it holds for later calls too.
func (p *Pod) Terminate(proxyToo bool) {
	if !proxyToo {
		p.proxySpared.Store(true)
	}
	if !p.proxySpared.Load() && p.proxyRunning() {
		p.Proxy.Terminate()
	}
	for _, c := range p.all() {
		c.Signal(syscall.SIGTERM)
	}
}

// Control terminates the pod the moment that all of the mains have exited or one has failed, as the controller may.
func (p *Pod) Control(mains ...*Container) {
	codes := make(chan int, len(mains))
	for _, c := range mains {
		go func() { codes <- c.Wait() }()
	}
	go func() {
		for range mains {
			if <-codes != 0 {
				break
			}
		}
		p.Terminate(true)
	}()
}

// Note adds to the timeline.
func (p *Pod) Note(what string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, Event{time.Now(), what})
}

// Timeline returns the events so far.
func (p *Pod) Timeline() []Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.events)
}

// Position returns the place of an event's first occurrence in the timeline, or -1.
func (p *Pod) Position(what string) int {
	return slices.IndexFunc(p.Timeline(), func(e Event) bool { return e.What == what })
}

// Termination returns the last termination message that any container wrote.
func (p *Pod) Termination() string {
	data, _ := os.ReadFile(filepath.Join(p.Dir, "dev/termination-log"))
	return string(data)
}

// Describe returns the timeline and every container's output.
func (p *Pod) Describe() string {
	var text strings.Builder
	for _, e := range p.Timeline() {
		fmt.Fprintln(&text, e.At.Format("15:04:05.000"), e.What)
	}
	for _, c := range p.all() {
		output := c.Output()
		fmt.Fprintf(&text, "--- %s\n%s", c.Name, output[max(0, len(output)-6000):])
	}
	return text.String()
}

// Close ends whatever still runs.
func (p *Pod) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for _, c := range p.all() {
		c.Kill()
		c.Wait()
	}
	if p.proxyRunning() {
		p.Proxy.Exit()
	}
	p.API.Close()
	p.S3.Close()
}
