package s3

import (
	"context"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	blockSize = 256 << 10
	// minPartSize and maxParts are S3's limits.
	minPartSize = 5 << 20
	maxParts    = 10_000
	// A request that moves a whole part counts as this many small ones.
	partWeight = 8
)

// Pool bounds the requests in flight and the memory of all transfers that share it.
type Pool struct {
	slots, partSize, memory int64
	requests, reserved      *semaphore.Weighted
	// Scratch returns a directory for parts that are too large for memory. The default is os.TempDir.
	Scratch func() (string, error)

	mu   sync.Mutex
	free [][]byte
}

// NewPool sizes a pool for a process with this many CPUs and bytes of memory.
func NewPool(cpus int, memory int64) *Pool {
	p := &Pool{
		slots:    max(2*partWeight, min(int64(cpus)*3*partWeight, memory/(2<<20), 12*partWeight)),
		memory:   max(2*minPartSize, min(memory/2, 64<<20)),
		partSize: 16 << 20,
		Scratch:  func() (string, error) { return os.TempDir(), nil },
	}
	if p.memory < 3*p.partSize {
		p.partSize = minPartSize
	}
	p.requests, p.reserved = semaphore.NewWeighted(p.slots), semaphore.NewWeighted(p.memory)
	return p
}

// Slots is how many small requests may be in flight.
func (p *Pool) Slots() int { return int(p.slots) }

// partSizeFor returns the size of the equal parts that hold total bytes.
func (p *Pool) partSizeFor(total int64) int64 {
	const mib = 1 << 20
	return max(p.partSize, (total/maxParts/mib+1)*mib)
}

func (p *Pool) weight(size int64) int64 { return max(1, min(partWeight, size*partWeight/p.partSize)) }

// buffer holds one part between its source and the network.
type buffer interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// buffer reserves all of its size at once, so that half-filled buffers cannot starve each other.
func (p *Pool) buffer(ctx context.Context, size int64) (buffer, error) {
	reserve := min(size, p.memory/2)
	if err := p.reserved.Acquire(ctx, reserve); err != nil {
		return nil, context.Cause(ctx)
	}
	if size == reserve {
		return &blocks{pool: p, reserve: reserve}, nil
	}
	file, err := p.tempFile()
	if err != nil {
		p.reserved.Release(reserve)
		return nil, err
	}
	return spool{file, func() { p.reserved.Release(reserve) }}, nil
}

func (p *Pool) tempFile() (*os.File, error) {
	dir, err := p.Scratch()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "part")
	if err == nil {
		_ = os.Remove(file.Name())
	}
	return file, err
}

type spool struct {
	*os.File
	release func()
}

func (s spool) Close() error {
	s.release()
	return s.File.Close()
}

// blocks is a buffer that takes recycled memory only as it fills.
type blocks struct {
	pool    *Pool
	reserve int64
	list    [][]byte
}

func (b *blocks) WriteAt(p []byte, off int64) (n int, err error) {
	for n < len(p) {
		at := off + int64(n)
		for int(at/blockSize) >= len(b.list) {
			b.list = append(b.list, b.pool.block())
		}
		n += copy(b.list[at/blockSize][at%blockSize:], p[n:])
	}
	return n, nil
}

func (b *blocks) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) {
		at := off + int64(n)
		if int(at/blockSize) >= len(b.list) {
			return n, io.EOF
		}
		n += copy(p[n:], b.list[at/blockSize][at%blockSize:])
	}
	return n, nil
}

func (b *blocks) Close() error {
	b.pool.recycle(b.list...)
	b.list = nil
	b.pool.reserved.Release(b.reserve)
	return nil
}

func (p *Pool) block() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		return make([]byte, blockSize)
	}
	block := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return block
}

func (p *Pool) recycle(list ...[]byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, list...)
}

// copy is io.Copy through a recycled block.
func (p *Pool) copy(w io.Writer, r io.Reader) (int64, error) {
	block := p.block()
	defer p.recycle(block)
	return io.CopyBuffer(w, r, block)
}
