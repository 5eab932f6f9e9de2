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
	Answers []Answer
}

// Kind is one make of sidecar.
type Kind struct {
	Name string
	// Container is the injector's name for it, or empty where users choose their own.
	Container string
	// Mesh is set for a proxy that carries the pod's traffic, and so must be stopped last.
	Mesh bool
	// Client is set for a sidecar that needs the pod's network, and so the mesh, to start.
	Client      bool
	Ready, Quit Endpoint
	// AlsoReady is where other versions answer for their readiness.
	AlsoReady Endpoint
	// Proof is the pod annotation or label that the injector leaves behind.
	Proof string
	// Enable says how to turn on a quit endpoint that is off.
	Enable string
	// QuitNeeds is the annotation without which the quit port is not the sidecar's.
	QuitNeeds string
	// QuitSwitch, where there is one, answers with QuitOff while the quit endpoint is off.
	QuitSwitch Endpoint
	QuitOff    string
	// Lingers is set for a sidecar that serves out a grace period after it has accepted a quit.
	Lingers bool
	// TokenHeader carries the value of the variable TokenEnv on the quit request.
	TokenHeader, TokenEnv string
	// ReadyPort lets the kind be found by probing. QuitPort vouches for the port that is to get the POST.
	ReadyPort, QuitPort Signature
}

const (
	istioStatusPort  = "status.sidecar.istio.io/port"
	linkerdAdminPort = "config.linkerd.io/admin-port"
	ok, unavailable  = http.StatusOK, http.StatusServiceUnavailable
)

var (
	istioAnswers   = []Answer{{ok, ""}, {unavailable, ""}}
	istioReady     = Endpoint{Port: 15021, Path: "/healthz/ready"}
	linkerdAnswers = []Answer{{ok, "ready\n"}, {unavailable, "not ready\n"}}
	linkerdReady   = Endpoint{4191, "/ready", linkerdAdminPort}
	envoyAnswers   = []Answer{{ok, "LIVE\n"}, {unavailable, "PRE_INITIALIZING\n"}, {unavailable, "INITIALIZING\n"}, {unavailable, "DRAINING\n"}}
	envoyReady     = Endpoint{Port: 9901, Path: "/ready"}
	envoyQuit      = Endpoint{Port: 9901, Path: "/quitquitquit"}
)

// Kinds lists every sidecar that is known by name.
var Kinds = []Kind{
	{
		Name: "istio", Container: "istio-proxy", Mesh: true, Proof: "sidecar.istio.io/status",
		Ready: istioReady, Quit: Endpoint{15020, "/quitquitquit", istioStatusPort},
		Enable:    "if " + istioStatusPort + " moves the port, pass that annotation in",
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
	{
		Name: "kuma", Container: "kuma-sidecar", Mesh: true, Proof: "kuma.io/sidecar-injected",
		Ready: envoyReady, AlsoReady: Endpoint{Port: 9902, Path: "/ready"}, Quit: envoyQuit,
		Enable:   "from Kuma 2.14, use a native sidecar or set experimental.envoyAdminUnixSocket=false",
		QuitPort: Signature{envoyReady, envoyAnswers},
	},
	{
		Name: "consul", Container: "consul-dataplane", Mesh: true, Proof: "consul.hashicorp.com/connect-inject-status",
		Ready: Endpoint{Port: 19000, Path: "/ready"}, Quit: Endpoint{Port: 20600, Path: "/graceful_shutdown"}, Lingers: true,
		Enable: "turn the proxy's lifecycle management on",
	},
	{Name: "envoy", Ready: envoyReady, Quit: envoyQuit, Enable: "give Envoy an admin listener"},
	{
		Name: "dapr", Container: "daprd", Client: true, Proof: "dapr.io/sidecar-injected",
		Ready: Endpoint{Port: 3500, Path: "/v1.0/healthz/outbound"}, Quit: Endpoint{Port: 3500, Path: "/v1.0/shutdown"},
		TokenHeader: "dapr-api-token", TokenEnv: "DAPR_API_TOKEN",
		Enable: "if Dapr has an API token, give it to the wait container as DAPR_API_TOKEN",
	},
	{
		Name: "cloud-sql-proxy", Client: true,
		Ready: Endpoint{Port: 9090, Path: "/startup"}, Quit: Endpoint{Port: 9091, Path: "/quitquitquit"},
		Enable: "run it with --quitquitquit",
	},
	{
		Name: "vault", Container: "vault-agent", Client: true, Proof: "vault.hashicorp.com/agent-inject-status",
		Quit:      Endpoint{8200, "/agent/v1/quit", "vault.hashicorp.com/agent-cache-listener-port"},
		QuitNeeds: "vault.hashicorp.com/agent-enable-quit",
		Enable:    `annotate the pod with vault.hashicorp.com/agent-enable-quit: "true"`,
	},
}
