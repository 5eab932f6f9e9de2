package store

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/pkg/artifacts"
)

// drive retries one call to a driver of Argo's. These move an artifact as a whole, so each try starts afresh.
func (s *Store) drive(ctx context.Context, verb bridge.Verb, artifact *wfv1.Artifact, path string) (reply bridge.Reply, err error) {
	request := bridge.Request{Process: s.Process, Verb: verb, Artifact: artifact, Path: path, Stall: s.Process.Settings.StallTimeout}
	err = s.Policy.Do(ctx, fmt.Sprintf("%s with the %s driver", verb, driverName(artifact)), func() (err error) {
		s.drivers <- struct{}{}
		defer func() { <-s.drivers }()
		if verb == bridge.Load {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
		if reply, err = bridge.Call(ctx, request); reply.Stalled {
			request.Stall *= 2 // A server may only be slow to begin its answer.
		}
		return err
	})
	return reply, err
}

func driverName(a *wfv1.Artifact) string {
	for name, used := range map[string]bool{
		"GCS": a.GCS != nil, "Azure": a.Azure != nil, "OSS": a.OSS != nil, "HDFS": a.HDFS != nil,
		"Git": a.Git != nil, "HTTP": a.HTTP != nil, "Artifactory": a.Artifactory != nil, "raw": a.Raw != nil,
	} {
		if used {
			return name
		}
	}
	return "unknown"
}

func (s *Store) saveByDriver(ctx context.Context, artifact *wfv1.Artifact, item Item) error {
	path := item.Path
	if path == "" || !plain(path) {
		dir, err := s.Scratch()
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		path = filepath.Join(dir, filepath.Base(filepath.Join("/artifact", item.Name)))
		if err := artifacts.WriteOut(item.Content, path); err != nil {
			return err
		}
	}
	_, err := s.drive(ctx, bridge.Save, artifact, path)
	return err
}

// plain reports whether a tree is only files and directories. A driver would follow a symlink into wait's own files.
func plain(root string) bool {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !entry.Type().IsRegular() {
			return fs.ErrInvalid
		}
		return err
	}) == nil
}
