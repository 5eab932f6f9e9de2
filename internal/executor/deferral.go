package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/config"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/mesh"
)

const (
	// kindAnnotation carries an output's kind to the steps that read it. It sits in the artifact's
	// artifactGC.podMetadata, the one free-form field that the controller passes on with an artifact.
	kindAnnotation = "meshwait.io/kind"
	// outageBenefit is how long refusals may be a mere outage, for an input that cannot be deferred.
	outageBenefit = 15 * time.Second
)

// deferInputs leaves to wait the inputs that have no network yet, and returns the rest.
func (p *pod) deferInputs(ctx context.Context, inputs []input) (now []input, err error) {
	unreachable := make([]bool, len(inputs))
	var looks sync.WaitGroup
	for i, in := range inputs {
		looks.Go(func() { unreachable[i] = p.needsProxy(ctx, in) })
	}
	looks.Wait()
	var later []input
	for i, in := range inputs {
		// One that lies inside a deferred one must keep its place in the order.
		deferred := unreachable[i] || (in.onVolume && slices.ContainsFunc(later, in.overlaps))
		if obstacle := p.obstacle(in); deferred && obstacle != "" {
			if !unreachable[i] || !p.networkReturns(ctx, in) {
				return nil, fmt.Errorf("load artifact %s: it can only be had through the mesh, which init containers are outside of, and %s; "+
					"run the proxy as a native sidecar, or exempt the store from the mesh", in.Name, obstacle)
			}
			deferred = false
		}
		if !deferred {
			now = append(now, in)
			continue
		}
		if err := p.leavePlaceholder(in); err != nil {
			return nil, fmt.Errorf("defer artifact %s: %w", in.Name, err)
		}
		later, p.plan.Deferred = append(later, in), append(p.plan.Deferred, in.Name)
	}
	return now, nil
}

func (p *pod) needsProxy(ctx context.Context, in input) bool {
	switch {
	case in.Raw != nil, p.settings.DeferInputs == config.DeferNever, mesh.HasMesh(p.plan.Native):
		return false
	case p.settings.DeferInputs == config.DeferAlways:
		return true
	case p.settings.NoSidecars:
		return false
	}
	address := store.Address(&in.ArtifactLocation)
	if mesh.HasMesh(p.sidecars.Known()) && mesh.Dial(ctx, address) == mesh.Refused {
		return true // The API server may be exempt from a mesh that is known to be there.
	}
	return mesh.Cutoff(ctx, p.api.Address, address) != "" && mesh.Dial(ctx, address) != mesh.Connected
}

func (p *pod) networkReturns(ctx context.Context, in input) bool {
	if p.settings.DeferInputs == config.DeferAlways {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, min(outageBenefit, p.settings.RetryTimeout))
	defer cancel()
	return podfs.Poll(limited, func() bool { return !p.needsProxy(ctx, in) }) == nil
}

// obstacle says why wait could not load an input in time, or at all.
func (p *pod) obstacle(in input) string {
	if p.spec.Resource != nil || p.spec.Data != nil {
		return "a resource or data step has no container that could load it later"
	}
	if !slices.Contains(p.template.Mains(), template.Main) {
		return "with no container named main, wait cannot reach its volume"
	}
	for _, c := range p.template.InitContainers {
		if c.MirrorVolumeMounts || slices.ContainsFunc(c.VolumeMounts, func(m template.Mount) bool {
			return m.Name == cmp.Or(in.volume.Name, "input-artifacts")
		}) {
			return fmt.Sprintf("init container %s mounts it before the proxy starts", c.Name)
		}
	}
	return ""
}

// leavePlaceholder gives the kubelet something to mount. Its kind cannot change afterwards.
func (p *pod) leavePlaceholder(in input) error {
	target, err := p.target(in)
	switch {
	case err != nil:
		return err
	case in.onVolume:
		logrus.Infof("artifact %s will be loaded through the proxy", in.Name)
		return nil
	}
	kind := cmp.Or(p.settings.InputKinds[in.Name], carriedKind(in.Artifact), guessKind(in.Artifact))
	logrus.Infof("artifact %s will be loaded through the proxy, as a %s", in.Name, kind)
	if kind == config.KindDirectory {
		return os.Mkdir(target.Path, 0o777)
	}
	return os.WriteFile(target.Path, nil, 0o600)
}

func carriedKind(artifact *wfv1.Artifact) string {
	if gc := artifact.ArtifactGC; gc != nil && gc.PodMetadata != nil {
		return gc.PodMetadata.Annotations[kindAnnotation]
	}
	return ""
}

// withKind notes an output's kind for its readers. An unarchived directory gets no note, since a subPath may pick a file out of it.
func withKind(artifact wfv1.Artifact, isDir bool) wfv1.Artifact {
	kind := map[bool]string{true: config.KindDirectory, false: config.KindFile}[isDir]
	if isDir && artifact.GetArchive().None != nil {
		return artifact
	}
	noted := artifact.DeepCopy()
	noted.ArtifactGC = cmp.Or(noted.ArtifactGC, &wfv1.ArtifactGC{})
	noted.ArtifactGC.PodMetadata = cmp.Or(noted.ArtifactGC.PodMetadata, &wfv1.Metadata{})
	if noted.ArtifactGC.PodMetadata.Annotations == nil {
		noted.ArtifactGC.PodMetadata.Annotations = map[string]string{}
	}
	noted.ArtifactGC.PodMetadata.Annotations[kindAnnotation] = kind
	return *noted
}

var (
	// fileExtension leaves out ".d", version numbers, and names that merely start with a dot.
	fileExtension    = regexp.MustCompile(`[^/.]\.([a-ce-zA-Z]|\d?[a-zA-Z]\w+|7z)$`)
	archiveExtension = regexp.MustCompile(`\.(tgz|tar\.gz|zip)$`)
)

// guessKind goes by names alone. A wrong guess fails the step before its command runs.
func guessKind(artifact *wfv1.Artifact) string {
	key, _ := artifact.GetKey()
	if artifact.HTTP != nil {
		if u, err := url.Parse(artifact.HTTP.URL); err == nil {
			key = u.Path
		}
	}
	strategy := artifact.GetArchive()
	packed := strategy.None == nil && (strategy.Tar != nil || strategy.Zip != nil || archiveExtension.MatchString(key))
	switch {
	case artifact.Git != nil, strings.HasSuffix(key, "/"):
		return config.KindDirectory
	case !packed && (artifact.HTTP != nil || artifact.Artifactory != nil || fileExtension.MatchString(key)),
		fileExtension.MatchString(artifact.Path),
		path.Dir(artifact.Path) == "/tmp" && !strings.HasSuffix(artifact.Path, ".d"):
		return config.KindFile
	}
	return config.KindDirectory
}

// loadDeferred loads, through the proxy, what init could not.
func (p *pod) loadDeferred(ctx context.Context) error {
	if len(p.plan.Deferred) == 0 {
		return nil
	}
	inputs, err := p.inputs()
	if err != nil {
		return err
	}
	inputs = slices.DeleteFunc(inputs, func(in input) bool { return !slices.Contains(p.plan.Deferred, in.Name) })
	for i := range inputs {
		inputs[i].placeholder = !inputs[i].onVolume
	}
	return p.loadInputs(ctx, inputs)
}

// explainPlaceholder turns what a placeholder cannot become into advice.
func explainPlaceholder(in input, target artifacts.Target, err error) error {
	info, statErr := os.Lstat(target.Path)
	if statErr != nil {
		return cmp.Or(err, statErr)
	}
	mounted, other := config.KindFile, config.KindDirectory
	if info.IsDir() {
		mounted, other = other, mounted
	}
	hint := fmt.Sprintf(`annotate the template with meshwait.io/input-kinds: "%s=%s", or put the input on a volume`, in.Name, other)
	switch {
	case errors.Is(err, artifacts.ErrWrongKind):
		return fmt.Errorf("it is a %s, but had to be mounted before the proxy was up and was taken for a %s; %s", other, mounted, hint)
	case errors.Is(err, artifacts.ErrNotFound) && in.Optional && !info.IsDir():
		return fmt.Errorf("it is optional and absent, but had to be mounted before the proxy was up, as a file, which cannot be taken away; %s", hint)
	}
	return err
}
