package executor

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kubewait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// workflowPoll sets the load of MESHWAIT_WATCH_WORKFLOW. A watch would send every pod every change of the whole Workflow.
const workflowPoll = 8 * time.Second

// reportProgress passes on the last "N/M" line that the command wrote.
func (w *wait) reportProgress(ctx context.Context) {
	if w.argo.ProgressFileTick <= 0 || w.argo.ProgressPatchTick <= 0 {
		return
	}
	read, send := time.Tick(w.argo.ProgressFileTick), time.Tick(w.argo.ProgressPatchTick)
	var latest, sent wfv1.Progress
	for {
		select {
		case <-ctx.Done():
			return
		case <-read:
			if progress, ok := parseProgress(w.progressTail()); ok {
				latest = progress
			}
		case <-send:
			if latest != sent {
				w.report.Progress(latest)
				sent = latest
			}
		}
	}
}

func (w *wait) progressTail() []byte {
	var file *os.File
	var err error
	if name, relErr := filepath.Rel(podfs.RunDir, w.argo.ProgressFile); relErr == nil && filepath.IsLocal(name) {
		file, err = w.fs.Open(name)
	} else {
		file, err = podfs.Regular(os.OpenFile(w.fs.Path(w.argo.ProgressFile), archive.OpenFlags, 0))
	}
	if err != nil {
		return nil
	}
	tail, _ := podfs.ReadTail(file, 4096)
	return tail
}

func parseProgress(tail []byte) (wfv1.Progress, bool) {
	tail = bytes.TrimSpace(tail)
	done, total, _ := strings.Cut(strings.TrimSpace(string(tail[bytes.LastIndexByte(tail, '\n')+1:])), "/")
	n, nErr := strconv.ParseInt(strings.TrimSpace(done), 10, 64)
	m, mErr := strconv.ParseInt(strings.TrimSpace(total), 10, 64)
	if nErr != nil || mErr != nil {
		return "", false
	}
	return wfv1.NewProgress(n, m)
}

// watchWorkflow stops the step when its workflow is shut down, for pods that the controller's exec cannot reach.
func (w *wait) watchWorkflow(ctx context.Context) {
	if !w.settings.WatchWorkflow {
		return
	}
	warned := false
	for ctx.Err() == nil {
		data, err := w.api.Get(ctx, workflow.WorkflowPlural, w.argo.Workflow)
		if apierrors.IsForbidden(err) {
			logrus.Warnf("MESHWAIT_WATCH_WORKFLOW is on, but has no effect without get on workflows: %v", err)
			return
		}
		var strategy wfv1.ShutdownStrategy
		if err == nil {
			strategy, err = shutdownFor(data, w.argo.WorkflowUID, w.argo.NodeID)
		}
		if strategy != "" {
			w.mains.halt(fmt.Sprintf("Stopped with strategy '%s'", strategy))
			return
		}
		if err != nil && !warned && ctx.Err() == nil {
			warned = true
			logrus.Warnf("watch the workflow: %v", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(kubewait.Jitter(workflowPoll, 0.5)):
		}
	}
}

// shutdownFor returns the workflow's shutdown strategy if that applies to the node.
// Stop spares exit handlers and hooks, so there it goes by the controller, which fails the other nodes at once.
func shutdownFor(data []byte, uid, nodeID string) (wfv1.ShutdownStrategy, error) {
	type nodes map[string]struct{ Phase wfv1.NodePhase }
	var wf struct {
		Metadata struct{ UID string }
		Spec     struct{ Shutdown wfv1.ShutdownStrategy }
		Status   struct {
			Nodes                                     nodes
			CompressedNodes, OffloadNodeStatusVersion string
		}
	}
	if err := json.Unmarshal(data, &wf); err != nil || wf.Metadata.UID != uid {
		return "", err
	}
	if wf.Spec.Shutdown != wfv1.ShutdownStrategyStop {
		return wf.Spec.Shutdown, nil
	}
	if wf.Status.OffloadNodeStatusVersion != "" {
		return "", errors.New("its nodes are offloaded, so Stop cannot tell this step from an exit handler; use Terminate")
	}
	if wf.Status.CompressedNodes != "" {
		zr, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(wf.Status.CompressedNodes)))
		if err == nil {
			err = json.NewDecoder(io.LimitReader(zr, 64<<20)).Decode(&wf.Status.Nodes)
		}
		if err != nil {
			return "", fmt.Errorf("read its compressed nodes: %w", err)
		}
	}
	if !wf.Status.Nodes[nodeID].Phase.FailedOrError() {
		return "", nil
	}
	return wf.Spec.Shutdown, nil
}
