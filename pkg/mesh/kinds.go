// Package mesh describes sidecars as data: how to recognise, probe and stop each one,
// and what the errors that a proxy makes mean.
package mesh

import "net/http"

// Endpoint is a path on one of a sidecar's loopback ports. The zero value means "none".
type Endpoint struct {
	Port int
	Path string
	// MovedBy is the pod annotation that moves the port.
	MovedBy string
}

// Signature lists the exact answers by which an endpoint gives its owner away.
type Signature struct {
	Endpoint
	// Answers maps each status to its body.
	Answers map[int]string
}

// Kind is one make of sidecar.
type Kind struct {
	Name string
	// Container is the injector's name for it, or empty where users choose their own.
	Container string
	// Mesh is set for a proxy that carries the pod's traffic, and so must be stopped last.
	Mesh        bool
	Ready, Quit Endpoint
	// Proof is the pod annotation that the injector leaves behind.
	Proof string
	// Enable says how to turn on a quit endpoint that is off.
	Enable string
	// QuitSwitch, where there is one, answers with QuitOff while the quit endpoint is off.
	QuitSwitch Endpoint
	QuitOff    string
	// TokenHeader carries the value of the variable TokenEnv on the quit request.
	TokenHeader, TokenEnv string
	// Kinds with signatures can be found by probing. QuitPort vouches for the port that gets the POST.
	ReadyPort, QuitPort Signature
}

const (
	istioStatusPort  = "status.sidecar.istio.io/port"
	linkerdAdminPort = "config.linkerd.io/admin-port"
)

var (
	istioAnswers   = map[int]string{http.StatusOK: "", http.StatusServiceUnavailable: ""}
	istioReady     = Endpoint{Port: 15021, Path: "/healthz/ready"}
	linkerdAnswers = map[int]string{http.StatusOK: "ready\n", http.StatusServiceUnavailable: "not ready\n"}
	linkerdReady   = Endpoint{4191, "/ready", linkerdAdminPort}
)

// Kinds lists every sidecar that is known by name.
var Kinds = []Kind{
	{
		Name: "istio", Container: "istio-proxy", Mesh: true, Proof: "sidecar.istio.io/status",
		Ready: istioReady, Quit: Endpoint{15020, "/quitquitquit", istioStatusPort},
		ReadyPort: Signature{istioReady, istioAnswers},
		QuitPort:  Signature{Endpoint{15020, "/healthz/ready", istioStatusPort}, istioAnswers},
	},
	{
		Name: "linkerd", Container: "linkerd-proxy", Mesh: true, Proof: "linkerd.io/proxy-version",
		Ready: linkerdReady, Quit: Endpoint{4191, "/shutdown", linkerdAdminPort},
		Enable:     "annotate the pod with config.linkerd.io/proxy-admin-shutdown: enabled",
		QuitSwitch: Endpoint{4191, "/env.json?LINKERD2_PROXY_SHUTDOWN_ENDPOINT_ENABLED", linkerdAdminPort},
		QuitOff:    `"false"`,
		ReadyPort:  Signature{linkerdReady, linkerdAnswers},
		QuitPort:   Signature{linkerdReady, linkerdAnswers},
	},
}
