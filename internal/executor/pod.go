// Package executor holds the life cycles of the executor's containers: init, wait, and the pods built on Argo's library.
package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/kube"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/sidecars"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/retry"
)

const heapLimit = 128 << 20

// Flags are the command line's.
type Flags struct {
	Logging    cli.Logging
	Connection kube.Connection
}

// pod is what every life cycle starts from.
type pod struct {
	argo     config.Argo
	fs       podfs.FS
	settings config.Settings
	plan     podfs.Plan
	process  bridge.Process

	rawTemplate []byte
	// template has the pod's shape, as the emissary sees it, and spec all the rest.
	template template.Template
	spec     wfv1.Template

	sidecars *sidecars.Set
	store    *store.Store
	// api is nil if it could not be configured.
	api *kube.Client
}

// open reads everything that a container goes by. With an error the pod is still good for reporting and for stopping sidecars.
func open(flags Flags, withTemplate bool) (*pod, error) {
	p := &pod{}
	var argoErr, templateErr, planErr, settingsErr, apiErr error
	p.argo, argoErr = config.ReadArgo()
	p.fs = podfs.FS{Root: p.argo.Root}
	if withTemplate {
		templateErr = p.readTemplate()
	}
	p.plan, planErr = p.fs.Plan()
	p.plan.Settings = config.FromEnvironment().Over(p.plan.Settings)
	p.settings, settingsErr = config.Load(p.plan.Settings, p.template.Metadata.Annotations)
	p.process = bridge.Process{Logging: flags.Logging, Connection: flags.Connection, Settings: p.settings}
	p.sidecars = sidecars.New(p.settings, p.template.SidecarNames(), p.plan.Native)
	policy := p.sidecars.Policy(p.argo)
	p.store = store.New(store.Options{FS: p.fs, Process: p.process, Policy: policy, Memory: cli.LimitMemory(heapLimit), Trace: p.argo.Trace})
	p.api, apiErr = kube.NewClient(flags.Connection, policy)
	return p, cmp.Or(templateErr, argoErr, planErr, settingsErr, apiErr)
}

func (p *pod) readTemplate() (err error) {
	switch p.argo.Template {
	case "":
		p.rawTemplate, err = p.fs.Template()
	case "offloaded":
		p.rawTemplate, err = os.ReadFile(p.fs.Path(podfs.OffloadedFile))
	default:
		p.rawTemplate = []byte(p.argo.Template)
	}
	if err != nil {
		return fmt.Errorf("read the template: %w", err)
	}
	if p.template, err = template.Parse(p.rawTemplate); err != nil {
		return err
	}
	if err := json.Unmarshal(p.rawTemplate, &p.spec); err != nil {
		return fmt.Errorf("read the template: %w", err)
	}
	// These types would drop such a location, and the artifact would silently go to the default repository.
	if p.argo.ArtifactPlugins != "" || p.template.UsesArtifactPlugins() {
		return errors.New("meshwait does not support artifact plugins; run this template on the stock executor")
	}
	return nil
}

// awaitSidecars holds the first network call back until it can work.
func (p *pod) awaitSidecars(ctx context.Context, started func() bool) error {
	api := p.argo.APIServer
	if p.api != nil {
		api = p.api.Address
	}
	if err := p.sidecars.Await(ctx, api, store.Address(p.spec.ArchiveLocation), started); err != nil {
		return err
	}
	p.sidecars.Warn(ctx)
	return nil
}

// stopSidecars is the last act on the network.
func (p *pod) stopSidecars(ctx context.Context) {
	p.store.Close()
	if p.api != nil {
		p.api.Close()
	}
	p.sidecars.Stop(context.WithoutCancel(ctx), func() {
		p.fs.AwaitStarted(context.WithoutCancel(ctx), p.sidecars.Bystanders(), p.argo.Grace+5*time.Second)
	})
}

// guard turns a panic into an error, so that the task result is still finalised and the proxy stopped.
func guard(work func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			logrus.Errorf("%v\n%s", r, debug.Stack())
			err = retry.Mark(fmt.Errorf("meshwait has a bug: %v", r), retry.Permanent)
		}
	}()
	return work()
}
