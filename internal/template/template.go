// Package template reads the shape of a pod from its template.
// It has its own few types because Argo's would triple the size of the emissary.
package template

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// Main is the container whose outputs are saved.
const Main = "main"

// Template is the part of an Argo template that decides who waits for whom.
type Template struct {
	Metadata          struct{ Annotations map[string]string }
	Container, Script *Container
	ContainerSet      *struct {
		Containers    []Container
		VolumeMounts  []Mount
		RetryStrategy *struct {
			Retries  json.RawMessage
			Duration string
		}
	}
	Resource, Data           *struct{}
	Sidecars, InitContainers []Container
	ArchiveLocation          struct {
		ArchiveLogs bool
		Plugin      *struct{}
	}
	Inputs  struct{ Artifacts []struct{ Plugin *struct{} } }
	Outputs struct {
		Parameters []struct{ ValueFrom struct{ Path string } }
		Artifacts  []Output
	}
}

// Container is a main container, a sidecar or an init container.
type Container struct {
	Name                        string
	Dependencies                []string
	VolumeMounts                []Mount
	MirrorVolumeMounts          bool
	LivenessProbe, StartupProbe *struct{}
}

// Mount is a volume mount.
type Mount struct{ Name, MountPath string }

// Output is an output artifact.
type Output struct {
	Path    string
	Plugin  *struct{}
	Archive struct {
		Tar       *struct{ CompressionLevel *int }
		None, Zip *struct{}
	}
}

// Strategy says how the output is packed.
func (o Output) Strategy() archive.Strategy {
	switch a := o.Archive; {
	case a.Tar != nil:
		return archive.Strategy{Format: archive.Tar, Level: a.Tar.CompressionLevel}
	case a.None != nil:
		return archive.Strategy{Format: archive.None}
	case a.Zip != nil:
		return archive.Strategy{Format: archive.Zip}
	}
	return archive.Strategy{Format: archive.Tar}
}

// Parse reads a template's JSON.
func Parse(data []byte) (Template, error) {
	var t Template
	if err := json.Unmarshal(data, &t); err != nil {
		return Template{}, fmt.Errorf("read the template: %w", err)
	}
	return t, nil
}

// Mains names the containers whose end is the step's end.
func (t Template) Mains() []string {
	if t.ContainerSet == nil {
		return []string{Main}
	}
	return names(t.ContainerSet.Containers)
}

// SidecarNames names the template's own sidecars.
func (t Template) SidecarNames() []string { return names(t.Sidecars) }

// Wrapped names every container that runs under the emissary.
func (t Template) Wrapped() []string { return slices.Concat(t.Mains(), t.SidecarNames()) }

func names(containers []Container) (list []string) {
	for _, c := range containers {
		list = append(list, c.Name)
	}
	return list
}

// Find returns a main container, or an empty one for any other name.
func (t Template) Find(name string) Container {
	switch {
	case t.ContainerSet != nil:
		for _, c := range t.ContainerSet.Containers {
			if c.Name == name {
				return c
			}
		}
	case name == Main && t.Container != nil:
		return *t.Container
	case name == Main && t.Script != nil:
		return *t.Script
	}
	return Container{}
}

// HasWait reports whether the controller gives this pod a wait container.
func (t Template) HasWait() bool {
	return t.Data == nil && (t.Resource == nil || t.ArchiveLocation.ArchiveLogs)
}

// UsesArtifactPlugins reports whether a location is of the plugin kind, which came with Argo 4.0.
func (t Template) UsesArtifactPlugins() bool {
	uses := t.ArchiveLocation.Plugin != nil
	for _, input := range t.Inputs.Artifacts {
		uses = uses || input.Plugin != nil
	}
	return uses || slices.ContainsFunc(t.Outputs.Artifacts, func(o Output) bool { return o.Plugin != nil })
}

// Volume returns the innermost mount that holds a path.
func (t Template) Volume(file string) (found Mount, ok bool) {
	mounts := t.Find(Main).VolumeMounts
	if t.ContainerSet != nil {
		mounts = t.ContainerSet.VolumeMounts
	}
	for _, m := range mounts {
		if Within(file, m.MountPath) && (!ok || len(m.MountPath) > len(found.MountPath)) {
			found, ok = m, true
		}
	}
	return found, ok
}

// Within reports whether file is dir or lies below it.
func Within(file, dir string) bool {
	file, dir = path.Clean(file), path.Clean(dir)
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// Retries returns how often a failed command is run again, and the pause before each time.
func (t Template) Retries() (retries int, pause time.Duration, err error) {
	if t.ContainerSet == nil || t.ContainerSet.RetryStrategy == nil {
		return 0, 0, nil
	}
	strategy := t.ContainerSet.RetryStrategy
	if text := strings.Trim(string(strategy.Retries), `" `); text != "" && text != "null" {
		if retries, err = strconv.Atoi(text); err != nil {
			return 0, 0, fmt.Errorf("containerSet.retryStrategy.retries: %q is not a number", text)
		}
	}
	if strategy.Duration != "" {
		if pause, err = time.ParseDuration(strategy.Duration); err != nil || pause < 0 {
			return 0, 0, fmt.Errorf("containerSet.retryStrategy.duration: %q is not a duration, such as 10s", strategy.Duration)
		}
	}
	return retries, pause, nil
}
