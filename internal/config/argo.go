package config

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"time"
)

// Argo is what the controller, or its operator, tells a container through the environment.
type Argo struct {
	Container, NodeID, PodName        string
	Workflow, WorkflowUID, InstanceID string
	// Template is set on init containers only.
	Template     string
	ArgsFile     string
	WantsResult  bool
	Deadline     time.Time
	Grace        time.Duration
	PauseBefore  bool
	PauseAfter   bool
	ProgressFile string
	// Progress is off if either tick is zero.
	ProgressPatchTick, ProgressFileTick time.Duration

	TransientPattern   *regexp.Regexp
	RemoveLocal, Trace bool
	// PluginNames and PluginAddresses are JSON arrays.
	PluginNames, PluginAddresses string
	ArtifactPlugins              string
	GCPod, GCNamespace           string
	// APIServer is the in-cluster host:port, if there is one.
	APIServer string
	// Root is prefixed to the pod's fixed paths.
	Root string
}

// ReadArgo reads the environment. The result is usable with an error too.
func ReadArgo() (Argo, error) {
	on := func(name string) bool { return os.Getenv(name) == "true" }
	a := Argo{
		Container: os.Getenv("ARGO_CONTAINER_NAME"), NodeID: os.Getenv("ARGO_NODE_ID"), PodName: os.Getenv("ARGO_POD_NAME"),
		Workflow: os.Getenv("ARGO_WORKFLOW_NAME"), WorkflowUID: os.Getenv("ARGO_WORKFLOW_UID"), InstanceID: os.Getenv("ARGO_INSTANCE_ID"),
		Template: os.Getenv("ARGO_TEMPLATE"), ArgsFile: os.Getenv("ARGO_CONTAINER_ARGS_FILE"),
		WantsResult: on("ARGO_INCLUDE_SCRIPT_OUTPUT"), Grace: 30 * time.Second,
		PauseBefore: on("ARGO_DEBUG_PAUSE_BEFORE"), PauseAfter: on("ARGO_DEBUG_PAUSE_AFTER"),
		ProgressFile: os.Getenv("ARGO_PROGRESS_FILE"),
		RemoveLocal:  on("REMOVE_LOCAL_ART_PATH"), Trace: os.Getenv("ARGO_TRACE") == "1",
		PluginNames: os.Getenv("ARGO_PLUGIN_NAMES"), PluginAddresses: os.Getenv("ARGO_PLUGIN_ADDRESSES"),
		ArtifactPlugins: os.Getenv("ARGO_ARTIFACT_PLUGIN_NAMES"),
		GCPod:           os.Getenv("ARGO_ARTIFACT_POD_NAME"), GCNamespace: os.Getenv("ARGO_NAMESPACE"),
		Root: os.Getenv(RootVariable),
	}
	if host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"); host != "" && port != "" {
		a.APIServer = net.JoinHostPort(host, port)
	}
	if seconds, err := strconv.ParseInt(os.Getenv("ARGO_TERMINATION_GRACE_PERIOD_SECONDS"), 10, 32); err == nil && seconds > 0 {
		a.Grace = time.Duration(seconds) * time.Second
	}
	a.ProgressPatchTick, _ = time.ParseDuration(os.Getenv("ARGO_PROGRESS_PATCH_TICK_DURATION"))
	a.ProgressFileTick, _ = time.ParseDuration(os.Getenv("ARGO_PROGRESS_FILE_TICK_DURATION"))
	var err error
	if value := os.Getenv("ARGO_DEADLINE"); value != "" {
		if a.Deadline, err = time.Parse(time.RFC3339, value); err != nil {
			err = fmt.Errorf("ARGO_DEADLINE: %w", err)
		}
	}
	if value := os.Getenv("TRANSIENT_ERROR_PATTERN"); value != "" {
		// The stock executor ignores a broken pattern, so one may long have been in place.
		a.TransientPattern, _ = regexp.Compile(value)
	}
	return a, err
}
