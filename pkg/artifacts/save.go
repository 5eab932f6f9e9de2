// Package artifacts saves files and directories to S3, and loads them back.
package artifacts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"mime"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
	"github.com/meshwait/meshwait/pkg/artifacts/s3"
)

// Save stores content under key. The extension of name gives the content type.
// An error that wraps archive.ErrChanged calls for another try with fresh content.
func Save(ctx context.Context, bucket *s3.Bucket, key, name string, content archive.Content) error {
	switch {
	case content.Pack != nil:
		return bucket.PutStream(ctx, key, contentType(name), content.Bound, content.Pack)
	case content.File != nil:
		return saveFile(ctx, bucket, key, name, content.File)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(bucket.Slots())
	err := content.Files(func(name string, file *os.File) error {
		group.Go(func() error {
			defer func() { _ = file.Close() }()
			return saveFile(ctx, bucket, path.Join(key, name), name, file)
		})
		return context.Cause(ctx)
	})
	return cmp.Or(group.Wait(), err)
}

// SaveSnapshot stores the bytes that a growing file, such as a log, holds now.
func SaveSnapshot(ctx context.Context, bucket *s3.Bucket, key, name string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return bucket.Put(ctx, key, contentType(name), s3.Source{Data: file, Size: info.Size()})
}

func saveFile(ctx context.Context, bucket *s3.Bucket, key, name string, file *os.File) error {
	before, err := file.Stat()
	if err != nil {
		return err
	}
	return bucket.Put(ctx, key, contentType(name), s3.Source{Data: file, Size: before.Size(), Unchanged: func() error {
		now, err := file.Stat()
		if err == nil && (now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())) {
			err = fmt.Errorf("%s %w", name, archive.ErrChanged)
		}
		return err
	}})
}

func contentType(name string) string {
	return cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream")
}

// WriteOut puts content at a new path, for a store that takes only paths.
func WriteOut(content archive.Content, target string) error {
	switch {
	case content.Pack != nil:
		return writeFile(target, content.Pack)
	case content.File != nil:
		return writeFile(target, func(w io.Writer) error { return copyFromStart(w, content.File) })
	}
	if err := os.Mkdir(target, 0o700); err != nil {
		return err
	}
	dest, err := archive.NewDest(target, 0o700, archive.Limits{})
	if err != nil {
		return err
	}
	defer func() { _ = dest.Close() }()
	return content.Files(func(name string, file *os.File) error {
		defer func() { _ = file.Close() }()
		out, err := dest.Create(name, 0o600, 0)
		if err != nil {
			return err
		}
		return cmp.Or(copyFromStart(out, file), out.Close())
	})
}

func writeFile(target string, fill func(io.Writer) error) error {
	out, err := os.OpenFile(filepath.Clean(target), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(fill(out), out.Close())
}

func copyFromStart(w io.Writer, file *os.File) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(w, file)
	return err
}
