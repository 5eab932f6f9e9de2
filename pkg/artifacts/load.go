package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
	"github.com/meshwait/meshwait/pkg/artifacts/s3"
)

// ErrNotFound reports that the store holds nothing under a key.
var ErrNotFound = s3.ErrNotFound

const (
	// headSize is enough to recognise an archive.
	headSize = 256 << 10
	// firstRange lets most files of a directory come in one request.
	firstRange = 8 << 20
	// mostRestarts bounds the chase of an object that keeps being replaced.
	mostRestarts = 3
)

// Load fetches the object at key or, failing that, the objects below it.
// It leaves nothing at the target unless it succeeds.
func Load(ctx context.Context, bucket *s3.Bucket, key string, target Target) (err error) {
	for range mostRestarts {
		err = target.Receive(func(download string) (string, error) { return fetch(ctx, bucket, key, download, target) })
		if !errors.Is(err, s3.ErrReplaced) {
			break
		}
	}
	return err
}

// fetch streams a tar straight to its files, and leaves anything else to Target.Unpack.
func fetch(ctx context.Context, bucket *s3.Bucket, key, download string, target Target) (string, error) {
	file, err := os.OpenFile(download, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	var object *s3.Object
	if err = ErrNotFound; !strings.HasSuffix(key, "/") {
		object, err = bucket.Open(ctx, key, file, headSize)
	}
	if errors.Is(err, ErrNotFound) {
		if err := cmp.Or(os.Remove(download), os.Mkdir(download, 0o700)); err != nil {
			return "", err
		}
		if err := fetchDirectory(ctx, bucket, key, download, target.Limits); err != nil {
			return "", err
		}
		return target.Unpack(download)
	}
	if err != nil {
		return "", err
	}
	if target.format(file) == archive.Tar {
		return target.extract(download, func(dest *archive.Dest) error {
			return object.Stream(ctx, func(rest io.Reader) error {
				return archive.Untar(io.MultiReader(io.NewSectionReader(file, 0, object.Have), rest), dest)
			})
		})
	}
	if err := cmp.Or(object.Rest(ctx, file), file.Close()); err != nil {
		return "", err
	}
	return target.Unpack(download)
}

// dirPrefix ends in a slash, so that "out" never pulls in "out2".
func dirPrefix(key string) string {
	if clean := path.Clean(key); clean != "." && clean != "/" {
		return clean + "/"
	}
	return ""
}

func fetchDirectory(ctx context.Context, bucket *s3.Bucket, key, dir string, limits archive.Limits) error {
	dest, err := archive.NewDest(dir, 0o700, limits)
	if err != nil {
		return err
	}
	defer func() { _ = dest.Close() }()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(bucket.Slots())
	prefix, found := dirPrefix(key), false
	err = bucket.List(groupCtx, prefix, func(key string, size int64) error {
		name, below := strings.CutPrefix(key, prefix)
		if found = true; strings.HasSuffix(key, "/") {
			return nil
		}
		if !below {
			return fmt.Errorf("the store listed %q, which is not below the prefix", key)
		}
		file, err := dest.Create(name, 0o600, size)
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
		group.Go(func() error { return cmp.Or(fetchFile(groupCtx, bucket, key, size, file), file.Close()) })
		return context.Cause(groupCtx)
	})
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("%q: %w", key, ErrNotFound)
	}
	return nil
}

func fetchFile(ctx context.Context, bucket *s3.Bucket, key string, size int64, file *os.File) error {
	object, err := bucket.Open(ctx, key, file, max(1, min(size, firstRange)))
	if errors.Is(err, ErrNotFound) { // It was listed, so the directory is changing, not absent.
		return fmt.Errorf("%q: %w", key, s3.ErrReplaced)
	}
	if err != nil {
		return err
	}
	return object.Rest(ctx, file)
}

// List returns the keys below key. It fails with ErrNotFound if there are none and key is no object either.
func List(ctx context.Context, bucket *s3.Bucket, key string) ([]string, error) {
	var keys []string
	err := bucket.List(ctx, dirPrefix(key), func(key string, _ int64) error {
		if !strings.HasSuffix(key, "/") {
			keys = append(keys, key)
		}
		return nil
	})
	if err == nil && keys == nil {
		_, err = bucket.Open(ctx, key, discard{}, 1)
	}
	return keys, err
}

type discard struct{}

func (discard) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

// Delete removes the object at key or, if key ends in a slash, everything below it.
func Delete(ctx context.Context, bucket *s3.Bucket, key string) error {
	if !strings.HasSuffix(key, "/") {
		return bucket.Delete(ctx, key)
	}
	prefix := dirPrefix(key)
	if prefix == "" {
		return fmt.Errorf("refusing to delete %q, which is the whole bucket", key)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(bucket.Slots())
	err := bucket.List(ctx, prefix, func(key string, _ int64) error {
		group.Go(func() error { return bucket.Delete(ctx, key) })
		return context.Cause(ctx)
	})
	return cmp.Or(group.Wait(), err)
}
