// Package store saves and loads Argo's artifacts: S3 itself, and every other kind through Argo's drivers.
package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"sync"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/pkg/artifacts"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
	"github.com/meshwait/meshwait/pkg/artifacts/s3"
	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/retry"
)

// Options are what a Store needs of its process.
type Options struct {
	FS      podfs.FS
	Process bridge.Process
	Policy  retry.Policy
	// Memory is the heap that transfers may size themselves to.
	Memory int64
	Trace  bool
}

// Store moves all of a step's artifacts through one pool. It is safe for concurrent use.
type Store struct {
	Options
	pool *s3.Pool
	// drivers bounds the library's processes, each of which takes tens of megabytes.
	drivers chan struct{}
	scratch func() (string, error)

	mu      sync.Mutex
	buckets map[string]*s3.Bucket
	temp    string
}

// New makes a store without touching the network or the disk.
func New(options Options) *Store {
	s := &Store{
		Options: options, pool: s3.NewPool(runtime.GOMAXPROCS(0), options.Memory),
		drivers: make(chan struct{}, 1), buckets: map[string]*s3.Bucket{},
	}
	s.scratch = sync.OnceValues(func() (dir string, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.temp, err = s.FS.Scratch()
		return s.temp, err
	})
	s.pool.Scratch = s.scratch
	return s
}

// Scratch makes a directory that the caller should remove, and Close does otherwise.
func (s *Store) Scratch() (string, error) {
	parent, err := s.scratch()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "")
}

// Close drops idle connections and scratch files.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, bucket := range s.buckets {
		bucket.Close()
	}
	if s.temp != "" {
		_ = os.RemoveAll(s.temp)
	}
}

// Locate fills an incomplete location in from the template's, as the drivers need it.
func Locate(artifact wfv1.Artifact, repository *wfv1.ArtifactLocation) (*wfv1.Artifact, error) {
	located := artifact.DeepCopy()
	if !located.HasLocation() && !hasStore(repository) {
		return nil, errNoRepository
	}
	return located, located.Relocate(repository)
}

var errNoRepository = errors.New("it has no complete location, and no artifact repository is configured")

func hasStore(location *wfv1.ArtifactLocation) bool {
	_, err := location.Get()
	return err == nil
}

// Name gives an output that has no key one below the repository's. The result holds no bucket or credentials.
func Name(artifact wfv1.Artifact, repository *wfv1.ArtifactLocation, fileName string) (wfv1.Artifact, error) {
	if artifact.HasKey() {
		return artifact, nil
	}
	kind, err := repository.Get()
	if err != nil {
		return artifact, errNoRepository
	}
	prefix, err := repository.GetKey()
	if err != nil {
		return artifact, err
	}
	named := artifact.DeepCopy()
	if err := named.SetType(kind); err != nil {
		return artifact, err
	}
	err = named.SetKey(path.Join(prefix, fileName))
	return *named, err
}

// Address is the host:port that a driver dials first, or empty where that is not known.
func Address(l *wfv1.ArtifactLocation) string {
	switch {
	case l == nil:
	case l.S3 != nil && l.S3.Insecure != nil && *l.S3.Insecure:
		return mesh.Address("http://" + l.S3.Endpoint)
	case l.S3 != nil:
		return mesh.Address("https://" + l.S3.Endpoint)
	case l.HTTP != nil:
		return mesh.Address(l.HTTP.URL)
	case l.Artifactory != nil:
		return mesh.Address(l.Artifactory.URL)
	case l.Git != nil:
		return mesh.Address(l.Git.Repo)
	case l.Azure != nil:
		return mesh.Address(l.Azure.Endpoint)
	case l.OSS != nil:
		return mesh.Address(l.OSS.Endpoint)
	case l.HDFS != nil && len(l.HDFS.Addresses) > 0:
		return l.HDFS.Addresses[0]
	}
	return ""
}

// Load fetches a located artifact.
func (s *Store) Load(ctx context.Context, artifact *wfv1.Artifact, target artifacts.Target) error {
	if artifact.S3 != nil {
		bucket, err := s.bucket(artifact.S3.S3Bucket)
		if err != nil {
			return err
		}
		return artifacts.Load(ctx, bucket, artifact.S3.Key, target)
	}
	return target.Receive(func(download string) (string, error) {
		var err error
		if artifact.Raw != nil {
			err = os.WriteFile(download, []byte(artifact.Raw.Data), 0o666)
		} else {
			_, err = s.drive(ctx, bridge.Load, artifact, download)
		}
		if err != nil {
			return "", err
		}
		return target.Unpack(download)
	})
}

// Item is something to save.
type Item struct {
	archive.Content
	// Name is the file name that the content type follows.
	Name string
	// Growing marks a file of which the present bytes are enough.
	Growing bool
	// Path, if set, is where the content already lies as it is to be stored.
	Path string
}

// Save stores an item as a located artifact.
func (s *Store) Save(ctx context.Context, artifact *wfv1.Artifact, item Item) error {
	if artifact.S3 == nil {
		return s.saveByDriver(ctx, artifact, item)
	}
	bucket, err := s.bucket(artifact.S3.S3Bucket)
	switch {
	case err != nil:
		return err
	case item.Growing:
		return artifacts.SaveSnapshot(ctx, bucket, artifact.S3.Key, item.Name, item.File)
	}
	return artifacts.Save(ctx, bucket, artifact.S3.Key, item.Name, item.Content)
}

// List returns the keys below a located artifact's.
func (s *Store) List(ctx context.Context, artifact *wfv1.Artifact) ([]string, error) {
	if artifact.S3 == nil {
		reply, err := s.drive(ctx, bridge.List, artifact, "")
		return reply.Keys, err
	}
	bucket, err := s.bucket(artifact.S3.S3Bucket)
	if err != nil {
		return nil, err
	}
	keys, err := artifacts.List(ctx, bucket, artifact.S3.Key)
	if err != nil {
		return nil, fmt.Errorf("list %q: %w", artifact.S3.Key, err)
	}
	return keys, nil
}

// Delete removes a located artifact.
func (s *Store) Delete(ctx context.Context, artifact *wfv1.Artifact) error {
	if artifact.S3 == nil {
		_, err := s.drive(ctx, bridge.Delete, artifact, "")
		return err
	}
	bucket, err := s.bucket(artifact.S3.S3Bucket)
	if err != nil {
		return err
	}
	return artifacts.Delete(ctx, bucket, artifact.S3.Key)
}
