// Package upstream is the only importer of Argo's executor and drivers. It runs in meshwait-upstream; see package bridge.
package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os/signal"
	"runtime/debug"
	"strconv"
	"syscall"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/data"
	"github.com/sirupsen/logrus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/kube"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/sidecars"
	"github.com/meshwait/meshwait/pkg/retry"
)

const heapLimit = 512 << 20

// job is one request. Its first reply is the answer, whichever goroutine gives it; the process then exits.
type job struct {
	bridge.Request
	argo    config.Argo
	fs      podfs.FS
	policy  retry.Policy
	replies chan bridge.Reply
}

// Serve answers the request on in.
func Serve(in io.Reader, out io.Writer) error {
	j := &job{replies: make(chan bridge.Reply)}
	if err := json.NewDecoder(in).Decode(&j.Request); err != nil {
		return fmt.Errorf("this program is run by meshwait, which sends it a request: %w", err)
	}
	j.setUp()
	// Drivers take no context, so for them the signal's default action is the way to stop.
	ctx := context.Background()
	if j.Verb == bridge.Resource {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
	}
	go func() {
		defer func() {
			if r := recover(); r != nil {
				debug.PrintStack()
				j.abort(fmt.Errorf("panic in Argo's library: %v", r))
			}
		}()
		reply, err := j.run(ctx)
		if err != nil {
			j.abort(err)
		}
		j.replies <- reply
	}()
	return json.NewEncoder(out).Encode(<-j.replies)
}

func (j *job) setUp() {
	_ = j.Logging.Apply() // The caller has checked the flags.
	logrus.AddHook(j)
	var klogFlags flag.FlagSet
	klog.InitFlags(&klogFlags)
	_ = klogFlags.Set("v", strconv.Itoa(j.Logging.Verbosity))
	cli.LimitMemory(heapLimit)
	j.argo, _ = config.ReadArgo()
	j.fs = podfs.FS{Root: j.argo.Root}
	j.policy = sidecars.New(j.Settings, nil, j.Sidecars).Policy(j.argo)
	// The library polls through network errors for ever, even when the proxy is gone for good.
	hopeless := j.policy.Hopeless
	j.policy.Hopeless = func(cause error) error {
		if reason := hopeless(cause); reason != nil {
			j.abort(fmt.Errorf("%w: %w", reason, cause))
		}
		return nil
	}
}

// abort answers with an error and never returns.
func (j *job) abort(err error) {
	j.replies <- failure(err)
	select {}
}

// Levels and Fire make the job a log hook. It keeps URLs' secrets out of the log, and answers before a Fatal exits.
func (j *job) Levels() []logrus.Level { return logrus.AllLevels }

func (j *job) Fire(entry *logrus.Entry) error {
	entry.Message = bridge.Redact(entry.Message)
	for key, value := range entry.Data {
		if text := fmt.Sprint(value); bridge.Redact(text) != text {
			entry.Data[key] = bridge.Redact(text)
		}
	}
	if entry.Level == logrus.FatalLevel {
		j.abort(errors.New(entry.Message))
	}
	return nil
}

func (j *job) run(ctx context.Context) (bridge.Reply, error) {
	switch j.Verb {
	case bridge.Resource:
		outputs, err := j.resource(ctx)
		return bridge.Reply{Outputs: outputs}, err
	case bridge.Transform:
		outputs, err := j.transform()
		return bridge.Reply{Outputs: outputs}, err
	case bridge.Agent:
		return bridge.Reply{}, j.agent(ctx)
	default:
		keys, err := j.drive(ctx)
		return bridge.Reply{Keys: keys}, err
	}
}

// restConfig is the caller's client configuration, under the retry policy.
func (j *job) restConfig() (*rest.Config, string, error) {
	config, namespace, err := j.Connection.Load()
	if err == nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return kube.Transport{Next: next, Policy: j.policy} })
	}
	return config, namespace, err
}

func (j *job) transform() (*wfv1.Outputs, error) {
	value, err := data.ProcessData(j.Template.Data, listed(j.Keys))
	if err != nil {
		return nil, err
	}
	result, err := json.Marshal(value)
	outputs := j.Template.Outputs
	outputs.Result, outputs.Artifacts = new(string(result)), nil
	return &outputs, err
}

// listed is a data source that the caller has already read.
type listed []string

func (l listed) ProcessArtifactPaths(*wfv1.ArtifactPaths) (any, error) { return []string(l), nil }
