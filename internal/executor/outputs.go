package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"

	"github.com/meshwait/meshwait/internal/handover"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// mostReads bounds the chase of an output that something keeps writing to.
const mostReads = 3

// errNoSuchFile is the absence of the output itself. No other missing file may excuse an optional one.
var errNoSuchFile = errors.New("no such file or directory")

// mirrored reports whether wait sees one of main's paths itself, on a volume or inside an input.
func (p *pod) mirrored(path string) bool {
	_, onVolume := p.template.Volume(path)
	return onVolume || slices.ContainsFunc(p.spec.Inputs.Artifacts, func(input wfv1.Artifact) bool {
		return input.Path != "" && template.Within(path, input.Path) && (!input.Optional || input.HasLocationOrKey())
	})
}

// output is an output artifact on its way to the store.
type output struct {
	wfv1.Artifact
	index    int
	strategy archive.Strategy
}

func (o output) fileName() string {
	switch o.strategy.Format {
	case archive.None:
		return filepath.Base(o.Path)
	case archive.Zip:
		return o.Name + ".zip"
	default:
		return o.Name + ".tgz"
	}
}

func (s *saver) saveArtifact(ctx context.Context, i int) error {
	o := output{s.outputs.Artifacts[i], i, s.template.Outputs.Artifacts[i].Strategy()}
	if err := o.CleanPath(); err != nil {
		return err
	}
	var err error
	for range mostReads {
		if err = s.saveFromSource(ctx, o); !errors.Is(err, archive.ErrChanged) {
			break
		}
	}
	switch {
	case o.Optional && errors.Is(err, errNoSuchFile):
		logrus.Infof("optional artifact %s is not at %s", o.Name, o.Path)
	case err != nil:
		return fmt.Errorf("save artifact %s from %s: %w", o.Name, o.Path, err)
	}
	return nil
}

// saveFromSource takes the output from where it lies: a volume, the holding emissary, or the emissary's staged copy.
func (s *saver) saveFromSource(ctx context.Context, o output) error {
	if s.mirrored(o.Path) {
		return s.saveMirrored(ctx, o)
	}
	staged := podfs.StagedArtifact(o.Path)
	if end, _ := s.mains.end(template.Main); end.Serving {
		content, err := handover.Open(ctx, s.fs.Path(podfs.RunDir, podfs.Socket), o.index)
		if err = s.putContent(ctx, o, store.Item{Content: content}, err); !errors.Is(err, handover.ErrGone) {
			return err
		}
		if err := s.awaitStaging(ctx, staged); err != nil {
			return err
		}
	}
	if err := s.fault(template.Main, staged); err != nil {
		return err
	}
	return s.saveStaged(ctx, o, staged)
}

// awaitStaging waits for an emissary that has stopped handing outputs over, and is staging the rest before it exits.
func (s *saver) awaitStaging(ctx context.Context, staged string) error {
	main := s.fs.Container(template.Main)
	// An emissary that is still holding would wait for us in turn, so tell it to stage and go.
	_ = main.Signal(podfs.Dismiss)
	farewell, said, err := main.Alive().Await(ctx)
	switch {
	case err != nil:
		return err
	case farewell.Faults[staged] != "":
		return errors.New(farewell.Faults[staged])
	case !said && !s.fs.Exists(staged):
		return errors.New("the main container was killed before it had handed this over")
	}
	return nil
}

func (s *saver) saveMirrored(ctx context.Context, o output) error {
	file, err := s.fs.OpenMirror(o.Path)
	if err != nil {
		return absent(err)
	}
	var item store.Item
	if o.strategy.Format == archive.None {
		item.Path = filepath.Clean(file.Name())
	}
	if item.Content, err = archive.Open(file, filepath.Base(o.Path), o.strategy); err != nil {
		return err
	}
	if err = s.putContent(ctx, o, item, nil); err == nil && s.argo.RemoveLocal && item.File != nil && s.mains.ended.Err() != nil {
		if err := os.Remove(item.Path); err != nil {
			logrus.Warnf("REMOVE_LOCAL_ART_PATH: %v", err)
		}
	}
	return err
}

func (s *saver) saveStaged(ctx context.Context, o output, staged string) error {
	file, err := s.fs.Open(staged)
	if err != nil {
		return absent(err)
	}
	if o.strategy.Format == archive.Tar {
		return s.putContent(ctx, o, store.Item{Content: archive.Content{File: file, Dir: archive.HoldsDirectory(file), Close: file.Close}}, nil)
	}
	defer func() { _ = file.Close() }()
	dir, err := s.store.Scratch()
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	target := artifacts.Target{Path: filepath.Join(dir, "output"), Limits: s.limits()}
	if err := target.Untar(file); err != nil {
		return fmt.Errorf("unpack the staged copy: %w", err)
	}
	unpacked, err := os.OpenFile(target.Path, archive.OpenFlags, 0)
	if err != nil {
		return err
	}
	content, err := archive.Open(unpacked, filepath.Base(o.Path), o.strategy)
	return s.putContent(ctx, o, store.Item{Content: content}, err)
}

// putContent stores and closes the content that was just opened with openErr.
func (s *saver) putContent(ctx context.Context, o output, item store.Item, openErr error) error {
	if openErr != nil {
		return absent(openErr)
	}
	defer func() { _ = item.Close() }()
	item.Name = o.fileName()
	if pack := item.Pack; pack != nil {
		item.Pack = func(w io.Writer) error {
			s.packing <- struct{}{}
			defer func() { <-s.packing }()
			return pack(w)
		}
	}
	if s.sidecars.HasClassicMesh() {
		o.Artifact = withKind(o.Artifact, item.Dir) // Only behind such a proxy may the next step have to defer it.
	}
	return s.put(ctx, o.index, o.Artifact, item)
}

func absent(openErr error) error {
	if errors.Is(openErr, fs.ErrNotExist) || errors.Is(openErr, syscall.ENOTDIR) {
		return errNoSuchFile
	}
	return openErr
}
