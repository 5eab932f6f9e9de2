package podfs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
)

// reserve is written when a latch is taken, so that its note fits even if the disk fills up.
const reserve = 16 << 10

type note interface {
	Verdict | Outcome | Farewell
}

// Latch is a file that one process keeps locked until it has something to say.
// The kernel drops the lock if the process dies, so nobody waits on the dead.
type Latch[T note] struct {
	fs   FS
	name string
}

// Held is a latch that this process has taken. A nil one does nothing.
type Held[T note] struct{ file *os.File }

// Take creates the latch, locked from its first moment.
func (l Latch[T]) Take() (*Held[T], error) {
	file, err := l.fs.publish(l.name, 0o644, func(file *os.File) error {
		_, err := file.Write(bytes.Repeat([]byte{' '}, reserve))
		return cmp.Or(err, flock(file, syscall.LOCK_EX))
	})
	if err != nil {
		return nil, err
	}
	return &Held[T]{file}, nil
}

// Release leaves the note and wakes all who wait. Only the first call counts.
func (h *Held[T]) Release(note T) {
	if h == nil || h.file == nil {
		return
	}
	data, _ := json.Marshal(note)
	_, _ = h.file.WriteAt(data, 0) // A note that is lost reads as a death, which is the safe side.
	_ = flock(h.file, syscall.LOCK_UN)
	_ = h.file.Close()
	h.file = nil
}

// Exists reports whether the latch was ever taken.
func (l Latch[T]) Exists() bool { return l.fs.Exists(l.name) }

// Released reports whether the latch was taken and is free again.
func (l Latch[T]) Released() bool {
	file, err := l.fs.Open(l.name)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return flock(file, syscall.LOCK_SH|syscall.LOCK_NB) == nil
}

// Await waits for the release of a latch that exists. ok is false if its holder died instead.
func (l Latch[T]) Await(ctx context.Context) (note T, ok bool, err error) {
	file, err := l.fs.Open(l.name)
	if err != nil {
		return note, false, nil //nolint:nilerr // A latch that was removed will never speak.
	}
	result := make(chan []byte, 1)
	go func() {
		defer func() { _ = file.Close() }()
		_ = flock(file, syscall.LOCK_SH)
		data, _ := io.ReadAll(io.LimitReader(file, 1<<20))
		result <- data
	}()
	select {
	case <-ctx.Done():
		return note, false, context.Cause(ctx)
	case data := <-result:
		ok = json.Unmarshal(data, &note) == nil
		return note, ok, nil
	}
}

func flock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
