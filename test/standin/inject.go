package standin

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Layouts of a pod's containers.
const (
	Classic = ""
	CNI     = "cni"
	Native  = "native"
)

// Images that the cluster script builds around cmd/standin.
const (
	ImageWithShell = "lab.local/standin:shell"
	ImageNoShell   = "lab.local/standin:distroless"
)

// ShutdownAnnotation turns Linkerd's shutdown endpoint on.
const ShutdownAnnotation = "config.linkerd.io/proxy-admin-shutdown"

// Mesh says what to inject into a pod, and how that proxy misbehaves.
type Mesh struct {
	Flavour, Layout     string
	NoShell, NeverReady bool
	// NamespaceShutdown acts as ShutdownAnnotation on the namespace does.
	NamespaceShutdown bool
	// Delay is how long the proxy takes to become ready. Its ports are closed for all but the last second.
	Delay    time.Duration
	Rate     int
	CutAfter int64
	// Unavailable and Resets last this long: 503s from the first plain-text request, resets of encrypted connections from readiness.
	Unavailable, Resets time.Duration
	// Flaky is the share of plain-text requests that meet a random fault.
	Flaky float64

	// ShutdownOn is set by InjectPod.
	ShutdownOn bool
}

// Identity returns the proxy's container name, user and outbound port.
func (m Mesh) Identity() (container string, uid int64, outbound int) {
	if m.Flavour == Istio {
		return "istio-proxy", 1337, 15001
	}
	return "linkerd-proxy", 2102, 4140
}

// InjectPod changes a pod as the mesh's injector would. The proxy goes last, as Istio's does,
// and Linkerd's with proxy-await off. In the CNI layout an init container that goes first stands in for the plugin.
func (m Mesh) InjectPod(pod *corev1.Pod) {
	if pod.Annotations == nil {
		pod.Annotations = map[string]string{}
	}
	if m.NamespaceShutdown {
		pod.Annotations[ShutdownAnnotation] = "enabled"
	}
	m.ShutdownOn = pod.Annotations[ShutdownAnnotation] == "enabled"
	proxy, redirect := m.Containers()
	spec := &pod.Spec
	status := fmt.Sprintf(`{"initContainers":[%q],"containers":[%q]}`, redirect.Name, proxy.Name)
	switch m.Layout {
	case Native:
		proxy.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		proxy.StartupProbe = &corev1.Probe{PeriodSeconds: 1, FailureThreshold: 600, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
			Exec: &corev1.ExecAction{Command: []string{"standin", "ready", m.Flavour}},
		}}
		spec.InitContainers = slices.Insert(spec.InitContainers, 0, redirect, proxy)
		status = fmt.Sprintf(`{"initContainers":[%q,%q],"containers":null}`, redirect.Name, proxy.Name)
	case CNI:
		spec.InitContainers, spec.Containers = slices.Insert(spec.InitContainers, 0, redirect), append(spec.Containers, proxy)
	default:
		spec.InitContainers, spec.Containers = append(spec.InitContainers, redirect), append(spec.Containers, proxy)
	}
	if m.Flavour == Istio {
		pod.Annotations["sidecar.istio.io/status"] = status
	} else {
		pod.Annotations["linkerd.io/proxy-version"] = "stand-in"
	}
}

// Containers returns the proxy, and the init container that sets the redirect up.
func (m Mesh) Containers() (proxy, redirect corev1.Container) {
	name, uid, outbound := m.Identity()
	config, _ := json.Marshal(m)
	proxy = corev1.Container{
		Name: name, Image: ImageWithShell, ImagePullPolicy: corev1.PullNever, Command: []string{"standin", "proxy", string(config)},
		SecurityContext: &corev1.SecurityContext{RunAsUser: &uid},
	}
	if m.NoShell {
		proxy.Image = ImageNoShell
	}
	redirect = corev1.Container{
		Name: m.Flavour + "-init", Image: ImageWithShell, ImagePullPolicy: corev1.PullNever,
		Command: []string{"nft", fmt.Sprintf(`add table ip mesh; add chain ip mesh out { type nat hook output priority -100; }; `+
			`add rule ip mesh out meta skuid != %d ip daddr != 127.0.0.0/8 meta l4proto tcp redirect to :%d`, uid, outbound)},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(0)), RunAsNonRoot: new(false), Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}},
		},
	}
	return proxy, redirect
}
