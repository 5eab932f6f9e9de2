package executor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/sidecars"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/taskresult"
)

// Resource runs a resource template.
func Resource(ctx context.Context, flags Flags, action string) error {
	return reportingStep(ctx, flags, func(p *pod) (*wfv1.Outputs, error) {
		manifest, err := p.manifest()
		if err != nil {
			return nil, err
		}
		reply, err := bridge.Call(ctx, bridge.Request{
			Process: p.process, Verb: bridge.Resource, Template: &p.spec, Action: action, Path: manifest, Sidecars: p.sidecars.Known(),
		})
		return reply.Outputs, err
	})
}

func (p *pod) manifest() (string, error) {
	resource := p.spec.Resource
	if resource == nil {
		return "", errors.New("the template is not a resource template")
	}
	if from := resource.ManifestFrom; from != nil && from.Artifact != nil {
		if input := p.spec.Inputs.GetArtifactByName(from.Artifact.Name); input != nil {
			return input.Path, nil
		}
		return "", fmt.Errorf("manifestFrom names %q, which is not an input artifact", from.Artifact.Name)
	}
	dir, err := p.store.Scratch()
	if err != nil {
		return "", err
	}
	file := filepath.Join(dir, "manifest.yaml")
	return file, os.WriteFile(file, []byte(resource.Manifest), 0o600)
}

// Data runs a data template.
func Data(ctx context.Context, flags Flags) error {
	return reportingStep(ctx, flags, func(p *pod) (*wfv1.Outputs, error) {
		if p.spec.Data == nil || p.spec.Data.Source.ArtifactPaths == nil {
			return nil, errors.New("the template has no data.source.artifactPaths")
		}
		source, err := store.Locate(p.spec.Data.Source.ArtifactPaths.Artifact, p.spec.ArchiveLocation)
		if err != nil {
			return nil, fmt.Errorf("data source: %w", err)
		}
		keys, err := p.store.List(ctx, source)
		if err != nil {
			return nil, err
		}
		reply, err := bridge.Call(ctx, bridge.Request{Process: p.process, Verb: bridge.Transform, Template: &p.spec, Keys: keys})
		return reply.Outputs, err
	})
}

// reportingStep runs under the emissary, which has passed the gate and will see to the proxy.
func reportingStep(ctx context.Context, flags Flags, work func(*pod) (*wfv1.Outputs, error)) error {
	p, err := open(flags, true)
	if p.api == nil {
		return err
	}
	defer p.store.Close()
	p.sidecars.Probe(ctx)
	report := taskresult.Start(context.WithoutCancel(ctx), p.api, p.argo)
	if err == nil {
		err = guard(func() error {
			outputs, err := work(p)
			if outputs != nil {
				report.Outputs(outputs)
			}
			return err
		})
	}
	// Controllers before 3.7 give a resource pod no wait, whatever its template says, so go by what is there.
	return errors.Join(err, report.Finish(context.WithoutCancel(ctx), !p.fs.Hold().Exists()))
}

// AgentInit writes a token for each plugin of an agent pod.
func AgentInit(ctx context.Context, flags Flags) error {
	p, err := open(flags, false)
	if err != nil {
		return err
	}
	var plugins []string
	if err := json.Unmarshal([]byte(cmp.Or(p.argo.PluginNames, "null")), &plugins); err != nil {
		return fmt.Errorf("ARGO_PLUGIN_NAMES: %w", err)
	}
	for _, name := range plugins {
		if err := p.fs.WriteToken(name, (rand.Text() + rand.Text())[:32]); err != nil {
			return fmt.Errorf("write the token of plugin %s: %w", name, err)
		}
	}
	p.plan.Native = sidecars.FindNative(ctx, p.settings)
	return p.fs.WritePlan(p.plan)
}

// Agent runs a workflow's HTTP and plugin templates until the workflow completes.
func Agent(terminated context.Context, flags Flags) error {
	p, err := open(flags, false)
	if err == nil {
		err = p.awaitSidecars(terminated, nil)
	}
	if err == nil {
		_, err = bridge.Call(terminated, bridge.Request{Process: p.process, Verb: bridge.Agent, Sidecars: p.sidecars.Known()})
	}
	if err != nil && terminated.Err() == nil {
		// The kubelet restarts a failed agent but not a proxy that quit, so stopping it would strand the workflow.
		return err
	}
	p.stopSidecars(terminated)
	return nil
}
