package s3

import (
	"context"

	"github.com/minio/minio-go/v7"

	"github.com/meshwait/meshwait/pkg/retry"
)

// List visits every object whose key starts with prefix. After a failure it resumes where it was.
func (b *Bucket) List(ctx context.Context, prefix string, visit func(key string, size int64) error) error {
	var last string
	// No place in the pool is taken: visit may be waiting for one.
	return b.policy.Do(ctx, "list "+b.quote(prefix), func() error {
		from := last
		for object := range b.core.ListObjectsIter(ctx, b.cfg.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true, StartAfter: from}) {
			if err := b.classify(object.Err); err != nil {
				if last != from {
					return retry.Progressed(err)
				}
				return err
			}
			if err := visit(object.Key, object.Size); err != nil {
				return retry.Mark(err, retry.Permanent)
			}
			last = object.Key
		}
		return context.Cause(ctx) // A cancelled listing ends without an error of its own.
	})
}

// Delete removes one object. A missing one is no error.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	return b.call(ctx, "delete", key, 0, func() error {
		err := b.core.RemoveObject(ctx, b.cfg.Bucket, key, minio.RemoveObjectOptions{})
		if hasCode(err, "NoSuchKey") {
			return nil
		}
		return err
	})
}
