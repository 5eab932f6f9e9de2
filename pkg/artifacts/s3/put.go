package s3

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/minio/minio-go/v7"
)

// Source is bytes that can be read more than once.
type Source struct {
	Data io.ReaderAt
	Size int64
	// Unchanged, if set, is asked before the object is made visible and after a failure.
	Unchanged func() error
}

// Put stores a source. Its parts are read in place and take no memory.
func (b *Bucket) Put(ctx context.Context, key, contentType string, src Source) error {
	if src.Unchanged == nil {
		src.Unchanged = func() error { return nil }
	}
	options, err := b.prepare(ctx, key, contentType)
	if err != nil {
		return err
	}
	partSize := b.pool.partSizeFor(src.Size)
	if src.Size <= partSize || b.singlePut() {
		return b.putWhole(ctx, key, options, src)
	}
	up, err := b.begin(ctx, key, options)
	if err != nil {
		return err
	}
	for off := int64(0); off < src.Size && up.ctx.Err() == nil; off += partSize {
		size := min(partSize, src.Size-off)
		up.send(Source{io.NewSectionReader(src.Data, off, size), size, src.Unchanged}, func() {})
	}
	return up.finish(ctx, src.Unchanged)
}

// PutStream stores what pack writes, which is about bound bytes at most. Nothing is stored if pack fails.
func (b *Bucket) PutStream(ctx context.Context, key, contentType string, bound int64, pack func(io.Writer) error) error {
	options, err := b.prepare(ctx, key, contentType)
	if err != nil {
		return err
	}
	w := &partWriter{ctx: ctx, bucket: b, key: key, options: options, bound: bound, partSize: b.pool.partSizeFor(bound)}
	if b.singlePut() {
		w.partSize = max(w.partSize, 2*bound)
	}
	err = pack(w)
	err = cmp.Or(w.err, err)
	if w.up == nil {
		defer w.drop()
		if err != nil {
			return err
		}
		return b.putWhole(ctx, key, options, w.source())
	}
	if err == nil {
		err = w.flush()
	}
	w.drop()
	if err != nil {
		w.up.cancel(err)
	}
	return w.up.finish(ctx, func() error { return err })
}

func (b *Bucket) prepare(ctx context.Context, key, contentType string) (minio.PutObjectOptions, error) {
	if err := b.ensureBucket(ctx); err != nil {
		return minio.PutObjectOptions{}, err
	}
	encryption, err := b.cfg.Encryption.forObject(b.cfg.Bucket, key)
	// Content-MD5 guards the bytes, and the signature covers it.
	return minio.PutObjectOptions{ContentType: contentType, ServerSideEncryption: encryption, DisableContentSha256: true}, err
}

func (b *Bucket) putWhole(ctx context.Context, key string, options minio.PutObjectOptions, src Source) error {
	return b.transmit(ctx, "upload", key, src, func(body io.Reader, digest string) error {
		_, err := b.core.PutObject(ctx, b.cfg.Bucket, key, body, src.Size, digest, "", options)
		return err
	})
}

// transmit retries one request that carries src.
func (b *Bucket) transmit(ctx context.Context, verb, key string, src Source, request func(body io.Reader, digest string) error) error {
	var digest string
	err := b.call(ctx, verb, key, src.Size, func() error {
		if digest == "" {
			sum := md5.New()
			_, err := b.pool.copy(sum, io.NewSectionReader(src.Data, 0, src.Size))
			if err := cmp.Or(err, src.Unchanged()); err != nil {
				return err
			}
			digest = base64.StdEncoding.EncodeToString(sum.Sum(nil))
		}
		body := &lentReader{r: io.NewSectionReader(src.Data, 0, src.Size)}
		defer body.revoke()
		if err := request(body, digest); err != nil {
			return cmp.Or(src.Unchanged(), err)
		}
		return nil
	})
	if err == nil {
		b.cfg.Moved(src.Size)
	}
	return err
}

// lentReader can be taken back: net/http may go on reading a body after its request has failed.
type lentReader struct {
	mu sync.Mutex
	r  io.Reader
}

func (l *lentReader) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.r == nil {
		return 0, fs.ErrClosed
	}
	return l.r.Read(p)
}

func (l *lentReader) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.r = nil
}

// partWriter cuts a stream into parts, and starts a multipart upload once there is more than one.
type partWriter struct {
	ctx      context.Context
	bucket   *Bucket
	key      string
	options  minio.PutObjectOptions
	partSize int64
	bound    int64
	up       *upload
	buf      buffer
	filled   int64
	err      error
}

func (w *partWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && w.err == nil {
		switch {
		case w.filled == w.partSize:
			w.err = w.flush()
		case w.buf == nil:
			w.buf, w.err = w.bucket.pool.buffer(w.ctx, min(w.partSize, w.bound))
		default:
			var wrote int
			wrote, w.err = w.buf.WriteAt(p[n:n+int(min(int64(len(p)-n), w.partSize-w.filled))], w.filled)
			n, w.filled = n+wrote, w.filled+int64(wrote)
		}
	}
	return n, w.err
}

func (w *partWriter) source() Source {
	return Source{w.buf, w.filled, func() error { return nil }}
}

func (w *partWriter) flush() (err error) {
	if w.up == nil {
		if w.up, err = w.bucket.begin(w.ctx, w.key, w.options); err != nil {
			return err
		}
	}
	if len(w.up.parts) == maxParts {
		return errors.New("the archive outgrew its expected size and needs more than 10,000 parts")
	}
	buf := w.buf
	w.up.send(w.source(), func() { _ = buf.Close() })
	w.buf, w.filled = nil, 0
	return context.Cause(w.up.ctx)
}

func (w *partWriter) drop() {
	if w.buf != nil {
		_ = w.buf.Close()
		w.buf = nil
	}
}
