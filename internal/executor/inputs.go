package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// input is an input artifact with a complete location and a clean path.
type input struct {
	*wfv1.Artifact
	// volume is the user's mount that holds it, if onVolume.
	volume   template.Mount
	onVolume bool
	// placeholder is set once the kubelet has mounted an empty file or directory in its place.
	placeholder bool
}

func (in input) overlaps(other input) bool {
	return template.Within(in.Path, other.Path) || template.Within(other.Path, in.Path)
}

// inputs leaves out optional inputs that were not supplied.
func (p *pod) inputs() ([]input, error) {
	var inputs []input
	for _, artifact := range p.spec.Inputs.Artifacts {
		if !artifact.HasLocationOrKey() {
			if artifact.Optional {
				continue
			}
			return nil, fmt.Errorf("required artifact '%s' not supplied", artifact.Name)
		}
		if err := artifact.CleanPath(); err != nil {
			return nil, err
		}
		located, err := store.Locate(artifact, p.spec.ArchiveLocation)
		if err != nil {
			return nil, fmt.Errorf("load artifact %s: %w", artifact.Name, err)
		}
		volume, onVolume := p.template.Volume(located.Path)
		inputs = append(inputs, input{Artifact: located, volume: volume, onVolume: onVolume})
	}
	return inputs, nil
}

// loadInputs loads in parallel, except that an input that lies inside another keeps its place in the order.
func (p *pod) loadInputs(ctx context.Context, inputs []input) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(p.parallelArtifacts())
	loaded := make([]chan struct{}, len(inputs))
	for i, in := range inputs {
		loaded[i] = make(chan struct{})
		group.Go(func() error {
			defer close(loaded[i])
			for j, earlier := range inputs[:i] {
				if in.overlaps(earlier) {
					<-loaded[j]
				}
			}
			if err := guard(func() error { return p.loadInput(ctx, in) }); err != nil {
				return fmt.Errorf("load artifact %s: %w", in.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// parallelArtifacts allows for the few megabytes that each open archive takes outside the pool.
func (p *pod) parallelArtifacts() int { return int(max(2, p.store.Memory/(14<<20))) }

func (p *pod) limits() archive.Limits {
	return archive.Limits{Entries: p.settings.MaxEntries, Bytes: p.settings.MaxBytes}
}

func (p *pod) loadInput(ctx context.Context, in input) error {
	target, err := p.target(in)
	if err != nil {
		return err
	}
	if err = p.store.Load(ctx, in.Artifact, target); in.placeholder {
		err = explainPlaceholder(in, target, err)
	}
	switch {
	case in.Optional && errors.Is(err, artifacts.ErrNotFound):
		logrus.Infof("optional artifact %s is not there", in.Name)
		return nil
	case errors.Is(err, archive.ErrLimit):
		return fmt.Errorf("%w; raise MESHWAIT_MAX_ENTRIES or MESHWAIT_MAX_UNPACKED_SIZE if you trust it", err)
	case err == nil:
		logrus.Infof("loaded artifact %s", in.Name)
	}
	return err
}

func (p *pod) target(in input) (artifacts.Target, error) {
	target := artifacts.Target{Recurse: in.RecurseMode, Limits: p.limits()}
	switch strategy := in.GetArchive(); {
	case strategy.None != nil:
		target.Format = archive.None
	case strategy.Tar != nil:
		target.Format = archive.Tar
	case strategy.Zip != nil:
		target.Format = archive.Zip
	}
	if in.Mode != nil {
		target.Mode = new(fs.FileMode(*in.Mode).Perm())
	}
	if target.Placeholder = in.placeholder; in.placeholder {
		var err error
		if target.Scratch, err = p.store.Scratch(); err != nil {
			return target, err
		}
	} else if !in.onVolume {
		if !filepath.IsLocal(in.Name) {
			return target, errors.New("its name leads outside the inputs directory")
		}
		target.Path = p.fs.Path(podfs.InputsDir, in.Name)
		return target, nil
	}
	// An earlier input may have put a symlink on the way.
	parent, err := p.fs.Mirror(filepath.Dir(in.Path))
	target.Path = filepath.Join(parent, filepath.Base(in.Path))
	return target, err
}
