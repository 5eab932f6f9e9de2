package s3

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

const (
	// stampKey names the metadata by which an upload knows its own object after a lost reply.
	stampKey       = "Meshwait-Upload"
	cleanupTimeout = 20 * time.Second
)

// upload is one multipart upload. Its ctx ends with the first part that fails.
type upload struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	bucket  *Bucket
	key, id string
	options minio.PutObjectOptions
	group   errgroup.Group
	parts   []*minio.CompletePart
	// strayedAt is set if a request to begin failed, and so may have begun an upload whose ID never arrived.
	strayedAt time.Time
}

func (b *Bucket) begin(ctx context.Context, key string, options minio.PutObjectOptions) (*upload, error) {
	options.UserMetadata = map[string]string{stampKey: rand.Text()}
	u := &upload{bucket: b, key: key, options: options}
	err := b.call(ctx, "begin upload of", key, 0, func() (err error) {
		// Cancelling this request would lose the ID that an abort needs.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		sent := time.Now()
		if u.id, err = b.core.NewMultipartUpload(ctx, b.cfg.Bucket, key, options); err != nil && u.strayedAt.IsZero() {
			u.strayedAt = sent
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	u.ctx, u.cancel = context.WithCancelCause(ctx)
	u.group.SetLimit(b.pool.Slots() / partWeight)
	return u, nil
}

// send starts the next part, and calls done when its source is no longer needed.
func (u *upload) send(src Source, done func()) {
	b, part := u.bucket, &minio.CompletePart{PartNumber: len(u.parts) + 1}
	u.parts = append(u.parts, part)
	u.group.Go(func() error {
		defer done()
		err := b.transmit(u.ctx, fmt.Sprintf("upload part %d of", part.PartNumber), u.key, src, func(body io.Reader, digest string) error {
			stored, err := b.core.PutObjectPart(u.ctx, b.cfg.Bucket, u.key, u.id, part.PartNumber, body, src.Size,
				minio.PutObjectPartOptions{Md5Base64: digest, SSE: u.options.ServerSideEncryption, DisableContentSha256: true})
			part.ETag = stored.ETag
			return err
		})
		if err != nil {
			u.cancel(err)
		}
		return nil
	})
}

// finish completes the upload if every part arrived and whole agrees, and aborts it otherwise.
func (u *upload) finish(ctx context.Context, whole func() error) error {
	defer u.cancel(nil)
	_ = u.group.Wait()
	err := cmp.Or(context.Cause(u.ctx), whole())
	if err == nil {
		err = u.complete(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err != nil {
		if abortErr := u.abort(ctx, u.id); abortErr != nil {
			return fmt.Errorf("%w (its parts remain in the bucket: %v)", err, abortErr) //nolint:errorlint // Only the first is the cause.
		}
	}
	if !u.strayedAt.IsZero() {
		u.abortStrays(ctx)
	}
	return err
}

func (u *upload) complete(ctx context.Context) error {
	b := u.bucket
	parts := make([]minio.CompletePart, len(u.parts))
	for i, part := range u.parts {
		parts[i] = *part
	}
	encryption := customerKey(u.options.ServerSideEncryption)
	tries := 0
	err := b.call(ctx, "complete upload of", u.key, 0, func() error {
		tries++
		_, err := b.core.CompleteMultipartUpload(ctx, b.cfg.Bucket, u.key, u.id, parts, minio.PutObjectOptions{ServerSideEncryption: encryption})
		return err
	})
	if tries == 1 || !hasCode(err, "NoSuchUpload", "InvalidPart") {
		return err
	}
	var info minio.ObjectInfo
	lookErr := b.call(ctx, "look for", u.key, 0, func() (err error) {
		info, err = b.core.StatObject(ctx, b.cfg.Bucket, u.key, minio.StatObjectOptions{ServerSideEncryption: encryption})
		return err
	})
	if lookErr != nil {
		return fmt.Errorf("%w; an earlier try may have worked, but: %v", err, lookErr) //nolint:errorlint // Only the first is the cause.
	}
	if info.Metadata.Get("X-Amz-Meta-"+stampKey) != u.options.UserMetadata[stampKey] {
		return err
	}
	return nil
}

func (u *upload) abort(ctx context.Context, id string) error {
	b := u.bucket
	return b.call(ctx, "abort upload of", u.key, 0, func() error {
		if err := b.core.AbortMultipartUpload(ctx, b.cfg.Bucket, u.key, id); !hasCode(err, "NoSuchUpload") {
			return err
		}
		return nil
	})
}

// abortStrays removes empty uploads of this key that began when ours did. They hold no bytes, so a failure is let go.
func (u *upload) abortStrays(ctx context.Context) {
	const clockSkew = time.Minute
	b := u.bucket
	var strays []string
	_ = b.call(ctx, "list uploads of", u.key, 0, func() error {
		strays = nil
		open, err := b.core.ListMultipartUploads(ctx, b.cfg.Bucket, u.key, "", "", "", 1000)
		if err != nil {
			return err
		}
		for _, other := range open.Uploads {
			if other.Key != u.key || other.Initiated.Before(u.strayedAt.Add(-clockSkew)) {
				continue
			}
			parts, err := b.core.ListObjectParts(ctx, b.cfg.Bucket, u.key, other.UploadID, 0, 1)
			if err != nil {
				return err
			}
			if len(parts.ObjectParts) == 0 {
				strays = append(strays, other.UploadID)
			}
		}
		return nil
	})
	for _, id := range strays {
		_ = u.abort(ctx, id)
	}
}
