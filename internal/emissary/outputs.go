package emissary

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/handover"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// ownsOutput reports whether a path is in this container's own file system, where wait cannot see it.
func (e *emissary) ownsOutput(path string) bool {
	_, onVolume := e.template.Volume(path)
	return e.self.Name == template.Main && path != "" && !onVolume
}

func (e *emissary) stageParameters() {
	for _, parameter := range e.template.Outputs.Parameters {
		if path := parameter.ValueFrom.Path; e.ownsOutput(path) {
			e.note(podfs.StagedParameter(path), "parameter", path, e.stageParameter(path))
		}
	}
}

func (e *emissary) stageParameter(path string) error {
	file, err := openOutput(path)
	if filepath.Clean(path) != os.DevNull { // The one device that is sure to end.
		file, err = podfs.Regular(file, err)
	}
	if err != nil {
		return err
	}
	data, err := podfs.ReadAll(file, podfs.MaxParameter)
	if err != nil {
		return err
	}
	return e.fs.WriteBytes(podfs.StagedParameter(path), 0o666, data)
}

// stageArtifacts archives to disk each artifact that wait does not already have.
func (e *emissary) stageArtifacts(delivered map[int]bool) {
	staged := map[string]bool{}
	for i, output := range e.template.Outputs.Artifacts {
		if name := podfs.StagedArtifact(output.Path); e.ownsOutput(output.Path) && !delivered[i] && !staged[name] {
			staged[name] = true
			e.note(name, "artifact", output.Path, e.stageArtifact(name, output))
		}
	}
}

func (e *emissary) stageArtifact(name string, output template.Output) error {
	strategy := output.Strategy()
	if strategy.Format != archive.Tar {
		strategy = archive.Strategy{Format: archive.Tar, Level: new(1)} // Wait will only unpack it again.
	}
	content, err := openArtifact(output.Path, strategy)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return e.fs.Write(name, 0o666, func(file *os.File) error { return content.Pack(file) })
}

// note records a fault. Whether a missing output is one, wait decides.
func (e *emissary) note(name, kind, path string, err error) {
	if _, missing := errors.AsType[missingError](err); err != nil && !missing {
		e.faults.Add(name, fmt.Errorf("stage %s %s: %w", kind, path, err))
	}
}

// serveArtifacts returns nil if there is nothing to hand over, or if staging is the safer way.
func (e *emissary) serveArtifacts() *handover.Server {
	outputs := e.template.Outputs.Artifacts
	// A probe fails once the command has ended, and the kubelet then kills the container.
	if c := e.template.Find(e.self.Name); c.LivenessProbe != nil || c.StartupProbe != nil || e.self.Name != template.Main || len(outputs) == 0 {
		return nil
	}
	server, err := handover.Serve(e.fs.Path(podfs.RunDir, podfs.Socket), func(i int) (archive.Content, error) {
		if i < 0 || i >= len(outputs) {
			return archive.Content{}, fmt.Errorf("the template has no output artifact %d", i)
		}
		return openArtifact(outputs[i].Path, outputs[i].Strategy())
	})
	if err != nil {
		logrus.Debugf("staging outputs, as they cannot be handed over: %v", err)
	}
	return server
}

// missingError is the absence of the output itself, and not of anything that staging needs.
type missingError struct{ path string }

func (e missingError) Error() string      { return e.path + ": no such file or directory" }
func (missingError) Is(target error) bool { return target == fs.ErrNotExist }

func openOutput(path string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Clean(path), archive.OpenFlags, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, missingError{path}
	}
	return file, err
}

func openArtifact(path string, strategy archive.Strategy) (archive.Content, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return archive.Content{}, err
	}
	file, err := openOutput(path)
	if err != nil {
		return archive.Content{}, err
	}
	return archive.Open(file, filepath.Base(absolute), strategy)
}
