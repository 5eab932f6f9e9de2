// Package taskresult reports a step's progress and outputs to the controller.
package taskresult

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/kube"
)

const (
	resource       = "workflowtaskresults"
	workflowLabel  = workflow.WorkflowFullName + "/workflow"
	instanceLabel  = workflow.WorkflowFullName + "/controller-instanceid"
	completedLabel = workflow.WorkflowFullName + "/report-outputs-completed"

	// settle spares the API server an interim report that the final one is about to replace.
	settle = 200 * time.Millisecond
	// lastChance bounds the final write after the one before it has failed.
	lastChance = 10 * time.Second
)

// Reporter writes one WorkflowTaskResult. Until Finish it works in the background, so that no outage holds the step up.
type Reporter struct {
	client *kube.Client
	argo   config.Argo
	wake   chan struct{}
	stop   context.CancelFunc
	done   chan struct{}
	// version is empty until the object is known to exist.
	version string

	mu     sync.Mutex
	result wfv1.NodeResult
}

// Start creates the task result.
func Start(ctx context.Context, client *kube.Client, argo config.Argo) *Reporter {
	r := &Reporter{client: client, argo: argo, wake: make(chan struct{}, 1), done: make(chan struct{})}
	ctx, r.stop = context.WithCancel(ctx)
	go r.run(ctx)
	return r
}

// Progress reports how far the command is.
func (r *Reporter) Progress(progress wfv1.Progress) {
	r.update(func() { r.result.Progress = progress })
}

// Outputs reports what has been stored so far. The caller must not change it afterwards.
func (r *Reporter) Outputs(outputs *wfv1.Outputs) { r.update(func() { r.result.Outputs = outputs }) }

func (r *Reporter) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *Reporter) latest() wfv1.NodeResult {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.result
}

func (r *Reporter) run(ctx context.Context) {
	defer close(r.done)
	for {
		if err := r.interim(ctx); err != nil && ctx.Err() == nil {
			logrus.Warnf("%v; trying again when the step ends", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(settle):
		}
	}
}

// interim writes on the condition of the last version seen, so that a delayed request cannot undo the final report.
func (r *Reporter) interim(ctx context.Context) error {
	var err error
	for range 3 {
		result := r.latest()
		if r.version == "" {
			if err := r.write(ctx, wfv1.NodeResult{}, nil, ""); err != nil {
				return err
			}
		}
		if result == (wfv1.NodeResult{}) || r.version == "" {
			return nil
		}
		if err = r.write(ctx, result, nil, r.version); !apierrors.IsConflict(err) {
			return err
		}
		r.version = ""
	}
	return err
}

// Finish writes the outputs and, if final, tells the controller that no more will come.
func (r *Reporter) Finish(ctx context.Context, final bool) error {
	r.stop()
	<-r.done
	var err error
	if result := r.latest(); result.Outputs != nil {
		err = r.write(ctx, result, nil, "")
	}
	if !final {
		return err
	}
	if err != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lastChance)
		defer cancel()
	}
	return cmp.Or(err, r.write(ctx, wfv1.NodeResult{}, map[string]string{completedLabel: "true"}, ""))
}

// write creates or patches, whichever the object's existence calls for. A lost reply to a create shows as AlreadyExists.
func (r *Reporter) write(ctx context.Context, result wfv1.NodeResult, labels map[string]string, onlyVersion string) error {
	patch := wfv1.WorkflowTaskResult{ObjectMeta: metav1.ObjectMeta{Labels: labels, ResourceVersion: onlyVersion}, NodeResult: result}
	var err error
	if r.version != "" {
		err = r.send(ctx, patch, false)
	}
	if r.version == "" || apierrors.IsNotFound(err) {
		if err = r.send(ctx, whole(r.argo, result, labels), true); apierrors.IsAlreadyExists(err) {
			err = r.send(ctx, patch, false)
		}
	}
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("report to the controller: %w; the step's service account needs create and patch on %s", err, resource)
	case err != nil:
		return fmt.Errorf("report to the controller: %w", err)
	}
	return nil
}

func (r *Reporter) send(ctx context.Context, object wfv1.WorkflowTaskResult, create bool) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if create {
		body, err = r.client.Create(ctx, resource, body)
	} else {
		body, err = r.client.Patch(ctx, resource, r.argo.NodeID, body)
	}
	if err != nil {
		return err
	}
	var reply metav1.PartialObjectMetadata
	if err := json.Unmarshal(body, &reply); err != nil {
		return fmt.Errorf("the reply is not the API server's: %w", err)
	}
	r.version = reply.ResourceVersion
	return nil
}

// Closing returns a finalised task result with no outputs. It serves as a merge patch too.
func Closing(argo config.Argo) (json.RawMessage, error) {
	return json.Marshal(whole(argo, wfv1.NodeResult{}, map[string]string{completedLabel: "true"}))
}

func whole(argo config.Argo, result wfv1.NodeResult, more map[string]string) wfv1.WorkflowTaskResult {
	labels := map[string]string{workflowLabel: argo.Workflow, completedLabel: "false"}
	if argo.InstanceID != "" {
		labels[instanceLabel] = argo.InstanceID
	}
	maps.Copy(labels, more)
	return wfv1.WorkflowTaskResult{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.APIVersion, Kind: workflow.WorkflowTaskResultKind},
		ObjectMeta: metav1.ObjectMeta{Name: argo.NodeID, Labels: labels, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: workflow.APIVersion, Kind: workflow.WorkflowKind, Name: argo.Workflow, UID: types.UID(argo.WorkflowUID)},
		}},
		NodeResult: result,
	}
}
