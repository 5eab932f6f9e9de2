package executor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/sidecars"
	"github.com/meshwait/meshwait/internal/taskresult"
)

// Init prepares a pod: the emissary, the template, the script and the inputs.
func Init(ctx context.Context, flags Flags) error {
	syscall.Umask(0) // Each container may run as another user.
	p, err := open(flags, true)
	if err != nil {
		return err
	}
	defer p.store.Close()
	// The kubelet made this directory as it took the pod on, before any image was pulled.
	if info, err := os.Stat(p.fs.Path(podfs.RunDir)); err == nil {
		p.plan.PodStarted = info.ModTime()
	}
	if err := p.installEmissary(); err != nil {
		return fmt.Errorf("install the emissary: %w", err)
	}
	if err := p.fs.WriteBytes(podfs.TemplateFile, 0o444, p.rawTemplate); err != nil {
		return fmt.Errorf("write the template: %w", err)
	}
	if script := p.spec.Script; script != nil {
		if err := os.WriteFile(p.fs.Path(podfs.ScriptFile), []byte(script.Source), 0o755); err != nil {
			return fmt.Errorf("stage the script: %w", err)
		}
	}
	// A classic proxy cannot start until this container ends, so it is never waited for here.
	p.plan.Native = sidecars.FindNative(ctx, p.settings)
	inputs, err := p.inputs()
	if err == nil {
		inputs, err = p.deferInputs(ctx, inputs)
	}
	if err != nil {
		return err
	}
	if err := p.loadInputs(ctx, inputs); err != nil {
		return err
	}
	if p.api.Address == p.argo.APIServer { // Otherwise the workflow lives in a cluster that main has no credentials for.
		if p.plan.Closing, err = taskresult.Closing(p.argo); err != nil {
			return err
		}
	}
	return p.fs.WritePlan(p.plan)
}

// Install copies the small wrapper into dir as "meshwait", for a pod that has only "meshwait run" to do.
func Install(dir string) error {
	return withEmissary(func(binary *os.File) error {
		out, err := os.OpenFile(filepath.Join(dir, "meshwait"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, binary)
		return cmp.Or(err, out.Chmod(0o755), out.Close())
	})
}

func (p *pod) installEmissary() error {
	return withEmissary(func(binary *os.File) error {
		return p.fs.Write(podfs.BinaryFile, 0o555, func(file *os.File) error {
			_, err := io.Copy(file, binary)
			return err
		})
	})
}

func withEmissary(use func(binary *os.File) error) error {
	path, err := bridge.Sibling("meshwait-emissary")
	if err != nil {
		return err
	}
	binary, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = binary.Close() }()
	return use(binary)
}
