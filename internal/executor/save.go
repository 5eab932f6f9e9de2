package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/internal/store"
	"github.com/meshwait/meshwait/internal/taskresult"
	"github.com/meshwait/meshwait/internal/template"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

const maxResult = 256 << 10

// saver stores a step's logs and outputs, and reports each as it is stored.
type saver struct {
	*pod
	mains  *mains
	report *taskresult.Reporter
	// packing bounds the archives being written, here or in main, as each takes every core and its own memory.
	packing chan struct{}

	mu      sync.Mutex
	outputs wfv1.Outputs
	// stored has a place for each artifact and then each log, to keep the template's order.
	stored []*wfv1.Artifact
}

func newSaver(p *pod, mains *mains, report *taskresult.Reporter) *saver {
	s := &saver{pod: p, mains: mains, report: report, packing: make(chan struct{}, 1)}
	if p.spec.Resource == nil { // A resource step reports its own parameters.
		s.outputs = *p.spec.Outputs.DeepCopy()
	}
	s.stored = make([]*wfv1.Artifact, len(s.outputs.Artifacts)+len(p.template.Mains()))
	return s
}

// save goes from the small to the large, because there may be only seconds. One failure does not stop the rest.
func (s *saver) save(ctx context.Context, early bool) error {
	valuesErr := s.readValues()
	logsErr := s.saveLogs(ctx)
	artifactsErr := s.each(len(s.outputs.Artifacts), func(i int) error {
		if early && !s.mirrored(s.outputs.Artifacts[i].Path) {
			return nil // The emissary hands it over only once.
		}
		return s.saveArtifact(ctx, i)
	})
	s.record(func() {})
	return errors.Join(valuesErr, artifactsErr, logsErr)
}

func (s *saver) each(n int, work func(i int) error) error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(2 * s.parallelArtifacts())
	for i := range n {
		group.Go(func() error {
			errs[i] = guard(func() error { return work(i) })
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(errs...)
}

// record applies a change and reports the result.
func (s *saver) record(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	outputs := s.outputs.DeepCopy()
	outputs.Artifacts = nil
	for _, artifact := range s.stored {
		if artifact != nil {
			outputs.Artifacts = append(outputs.Artifacts, *artifact)
		}
	}
	s.report.Outputs(outputs)
}

// fault returns what a container's emissary said was wrong with one of its files.
func (s *saver) fault(container, name string) error {
	if end, _ := s.mains.end(container); end.Faults[name] != "" {
		return errors.New(end.Faults[name])
	}
	return nil
}

// failed reports whether a container has not succeeded, and so may never have opened its log.
func (s *saver) failed(container string) bool {
	end, ended := s.mains.end(container)
	return !ended || end.Code != 0
}

// readValues reads the result and the parameters. Nothing else runs yet, so it needs no lock.
func (s *saver) readValues() error {
	errs := []error{s.readResult()}
	for i, parameter := range s.outputs.Parameters {
		if parameter.ValueFrom == nil || parameter.ValueFrom.Path == "" {
			continue
		}
		value, err := s.readParameter(*parameter.ValueFrom)
		if err != nil {
			errs = append(errs, fmt.Errorf("read parameter %s from %s: %w", parameter.Name, parameter.ValueFrom.Path, err))
			continue
		}
		s.outputs.Parameters[i].Value = wfv1.AnyStringPtr(strings.TrimSuffix(value, "\n"))
	}
	return errors.Join(errs...)
}

func (s *saver) readResult() error {
	if !s.argo.WantsResult || s.spec.Resource != nil || !slices.Contains(s.template.Mains(), template.Main) {
		return nil
	}
	name := s.fs.Container(template.Main).File(podfs.Stdout)
	file, err := s.fs.Open(name)
	if errors.Is(err, fs.ErrNotExist) && s.failed(template.Main) {
		return nil
	}
	var tail []byte
	if err == nil {
		tail, err = podfs.ReadTail(file, maxResult+1)
	}
	if err := cmp.Or(s.fault(template.Main, name), err); err != nil {
		return fmt.Errorf("read the result: %w", err)
	}
	result := strings.TrimSuffix(string(tail), "\n")
	s.outputs.Result = new(result[max(0, len(result)-maxResult):])
	return nil
}

func (s *saver) readParameter(from wfv1.ValueFrom) (string, error) {
	name := podfs.StagedParameter(from.Path)
	open := func() (*os.File, error) { return s.fs.Open(name) }
	if s.mirrored(from.Path) {
		open = func() (*os.File, error) { return podfs.Regular(s.fs.OpenMirror(from.Path)) }
	} else if err := s.fault(template.Main, name); err != nil {
		return "", err
	}
	file, err := open()
	var data []byte
	if err == nil {
		data, err = podfs.ReadAll(file, podfs.MaxParameter)
	}
	switch {
	case err != nil && from.Default != nil && !errors.Is(err, podfs.ErrTooLarge):
		return from.Default.String(), nil
	case errors.Is(err, fs.ErrNotExist):
		return "", errNoSuchFile
	}
	return string(data), err
}

func (s *saver) saveLogs(ctx context.Context) error {
	return s.each(len(s.template.Mains()), func(i int) error { return s.saveLog(ctx, i) })
}

func (s *saver) saveLog(ctx context.Context, i int) error {
	if !s.template.ArchiveLocation.ArchiveLogs {
		return nil
	}
	container := s.template.Mains()[i]
	name := s.fs.Container(container).File(podfs.Combined)
	file, err := s.fs.Open(name)
	if errors.Is(err, fs.ErrNotExist) && s.failed(container) {
		return nil
	}
	if err == nil {
		defer func() { _ = file.Close() }()
		item := store.Item{Content: archive.Content{File: file}, Name: container + ".log", Growing: true}
		err = s.put(ctx, len(s.outputs.Artifacts)+i, wfv1.Artifact{Name: container + "-logs"}, item)
	}
	if err := cmp.Or(err, s.fault(container, name)); err != nil {
		return fmt.Errorf("save the log of %s: %w", container, err)
	}
	return nil
}

// put stores an item, and only then reports it.
func (s *saver) put(ctx context.Context, place int, artifact wfv1.Artifact, item store.Item) error {
	named, err := store.Name(artifact, s.spec.ArchiveLocation, item.Name)
	if err != nil {
		return err
	}
	located, err := store.Locate(named, s.spec.ArchiveLocation)
	if err != nil {
		return err
	}
	if err := s.store.Save(ctx, located, item); err != nil {
		return err
	}
	logrus.Infof("saved artifact %s", artifact.Name)
	s.record(func() { s.stored[place] = &named })
	return nil
}
