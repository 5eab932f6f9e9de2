package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"golang.org/x/sync/errgroup"

	"github.com/meshwait/meshwait/pkg/retry"
)

// ErrReplaced reports an object that was overwritten while it was read. Reading it again may work.
var ErrReplaced = errors.New("the object was replaced while it was read")

// Object is one version of an object: every range is pinned to the ETag of the first.
type Object struct {
	// Size is the object's length, and Have how much of its start Open fetched.
	Size, Have int64

	bucket     *Bucket
	key, etag  string
	encryption encrypt.ServerSide
	opened     bool
}

// Open fetches the first n bytes of an object into w, or all of them from a store that ignores ranges.
func (b *Bucket) Open(ctx context.Context, key string, w io.WriterAt, n int64) (*Object, error) {
	o := &Object{bucket: b, key: key}
	if e := b.cfg.Encryption; e != nil && e.Password != nil {
		var err error
		if o.encryption, err = e.forObject(b.cfg.Bucket, key); err != nil {
			return nil, err
		}
	}
	var err error
	o.Have, err = o.fetch(ctx, w, 0, n)
	return o, err
}

// Rest fetches what Open left, in parallel, each byte at its own offset in w.
func (o *Object) Rest(ctx context.Context, w io.WriterAt) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(o.bucket.pool.Slots() / partWeight)
	for off, step := o.Have, o.bucket.pool.partSize; off < o.Size; off += step {
		group.Go(func() error {
			_, err := o.fetch(ctx, io.NewOffsetWriter(w, off), off, min(step, o.Size-off))
			return err
		})
	}
	return group.Wait()
}

// Stream passes read what Open left, in order, while later ranges are fetched.
func (o *Object) Stream(ctx context.Context, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	r := &rangeReader{ranges: make(chan *fetchedRange, o.bucket.pool.Slots()/partWeight)}
	go o.prefetch(ctx, r.ranges)
	err := read(r)
	cancel()
	r.release()
	for r.current = range r.ranges {
		r.release()
	}
	return err
}

type fetchedRange struct {
	buf  buffer
	data io.Reader
	err  error
	done chan struct{}
}

func (o *Object) prefetch(ctx context.Context, ranges chan<- *fetchedRange) {
	defer close(ranges)
	// Ranges start small so that unpacking starts early.
	for off, step := o.Have, int64(blockSize); off < o.Size; off += step {
		step = min(4*step, o.bucket.pool.partSize/2, o.Size-off)
		r := &fetchedRange{done: make(chan struct{})}
		if r.buf, r.err = o.bucket.pool.buffer(ctx, step); r.err != nil {
			close(r.done)
			ranges <- r
			return
		}
		r.data = io.NewSectionReader(r.buf, 0, step)
		go func(off, n int64) {
			defer close(r.done)
			_, r.err = o.fetch(ctx, r.buf, off, n)
		}(off, step)
		ranges <- r
	}
}

type rangeReader struct {
	ranges  chan *fetchedRange
	current *fetchedRange
}

func (r *rangeReader) Read(p []byte) (int, error) {
	for {
		if r.current == nil {
			if r.current = <-r.ranges; r.current == nil {
				return 0, io.EOF
			}
		}
		if <-r.current.done; r.current.err != nil {
			return 0, r.current.err
		}
		if n, err := r.current.data.Read(p); !errors.Is(err, io.EOF) || n > 0 {
			return n, nil
		}
		r.release()
	}
}

func (r *rangeReader) release() {
	if r.current != nil {
		if <-r.current.done; r.current.buf != nil {
			_ = r.current.buf.Close()
		}
		r.current = nil
	}
}

// fetch copies up to n bytes at off to the start of w. A retry asks only for what is missing.
func (o *Object) fetch(ctx context.Context, w io.WriterAt, off, n int64) (got int64, err error) {
	b := o.bucket
	err = b.call(ctx, "download", o.key, n, func() error {
		body, ranged, err := o.request(ctx, off+got, off+n)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		best := got
		if !ranged {
			if off != 0 {
				return errors.New("the store stopped honouring ranges")
			}
			got = 0
		}
		copied, err := b.pool.copy(io.NewOffsetWriter(w, got), body)
		got += copied
		b.cfg.Moved(copied)
		switch {
		case err == nil && !ranged:
			o.Size = got
		case err == nil && off+got != min(off+n, o.Size):
			err = fmt.Errorf("got %d bytes of a range: %w", got, io.ErrUnexpectedEOF)
		case err != nil && ranged && off+got == min(off+n, o.Size):
			err = nil
		}
		if err != nil && ranged && got > best {
			return retry.Progressed(err)
		}
		return err
	})
	return got, err
}

// request asks for the bytes from start up to end, and checks that the reply is about them.
func (o *Object) request(ctx context.Context, start, end int64) (body io.ReadCloser, ranged bool, err error) {
	b := o.bucket
	options := minio.GetObjectOptions{ServerSideEncryption: o.encryption}
	if o.etag != "" {
		options.Set("If-Match", `"`+o.etag+`"`)
	}
	whole := minio.GetObjectOptions{ServerSideEncryption: o.encryption}
	options.Set("Range", fmt.Sprintf("bytes=%d-%d", start, end-1))
	body, info, header, err := b.core.GetObject(ctx, b.cfg.Bucket, o.key, options)
	if hasCode(err, "InvalidRange") && !o.opened { // An empty object has no first byte.
		body, info, header, err = b.core.GetObject(ctx, b.cfg.Bucket, o.key, whole)
	}
	switch {
	case o.opened && hasCode(err, "PreconditionFailed", "NoSuchKey", "InvalidRange"):
		return nil, false, ErrReplaced
	case hasCode(err, "NoSuchKey"):
		return nil, false, ErrNotFound
	case err != nil:
		return nil, false, err
	}
	if ranged, err = o.pin(info, header, start); err != nil {
		_ = body.Close()
	}
	return body, ranged, err
}

func (o *Object) pin(info minio.ObjectInfo, header http.Header, start int64) (ranged bool, err error) {
	size, contentRange := info.Size, header.Get("Content-Range")
	ranged = contentRange != "" && size != 0
	if ranged {
		var first, last int64
		if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size); err != nil || first != start {
			return false, fmt.Errorf("asked for bytes from %d, got Content-Range %q", start, contentRange)
		}
	}
	if !o.opened {
		o.opened, o.etag, o.Size = true, info.ETag, size
	} else if info.ETag != o.etag || size != o.Size { // Not every store honours If-Match.
		return false, ErrReplaced
	}
	return ranged, nil
}
