package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/store"
)

const (
	gcTasks    = "workflowartifactgctasks"
	gcPodLabel = workflow.WorkflowFullName + "/artifact-gc-pod"
)

// DeleteArtifacts is an artifact GC pod. An artifact that cannot be deleted is reported in its task, and is no error here.
func DeleteArtifacts(ctx context.Context, flags Flags) error {
	p, err := open(flags, false)
	defer p.stopSidecars(ctx)
	if err := cmp.Or(err, p.awaitSidecars(ctx, nil)); err != nil || p.argo.GCPod == "" {
		return err
	}
	p.api.Namespace = cmp.Or(p.argo.GCNamespace, p.api.Namespace)
	return guard(func() error {
		data, err := p.api.List(ctx, gcTasks, gcPodLabel+"="+p.argo.GCPod)
		var tasks wfv1.WorkflowArtifactGCTaskList
		if err == nil {
			err = json.Unmarshal(data, &tasks)
		}
		if err != nil {
			return fmt.Errorf("list the artifacts to delete: %w", err)
		}
		for _, task := range tasks.Items {
			if err := p.collect(ctx, task); err != nil {
				return fmt.Errorf("report on %s: %w", task.Name, err)
			}
		}
		return nil
	})
}

func (p *pod) collect(ctx context.Context, task wfv1.WorkflowArtifactGCTask) error {
	byNode := map[string]wfv1.ArtifactResultNodeStatus{}
	for node, spec := range task.Spec.ArtifactsByNode {
		results := map[string]wfv1.ArtifactResult{}
		for _, artifact := range spec.Artifacts {
			located, err := store.Locate(artifact, spec.ArchiveLocation)
			if err == nil {
				err = p.store.Delete(ctx, located)
			}
			result := wfv1.ArtifactResult{Name: artifact.Name, Success: err == nil}
			if err != nil {
				logrus.Warnf("delete artifact %s: %v", artifact.Name, err)
				result.Error = new(err.Error())
			}
			results[artifact.Name] = result
		}
		byNode[node] = wfv1.ArtifactResultNodeStatus{ArtifactResults: results}
	}
	patch, err := json.Marshal(map[string]wfv1.ArtifactGCStatus{"status": {ArtifactResultsByNode: byNode}})
	if err == nil {
		_, err = p.api.Patch(ctx, gcTasks, task.Name, patch, "status")
	}
	return err
}
