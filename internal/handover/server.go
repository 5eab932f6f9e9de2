package handover

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// Server is the emissary's side.
type Server struct {
	open     func(index int) (archive.Content, error)
	dir      string
	listener *net.UnixListener
	leaving  context.Context
	leave    context.CancelFunc
	busy     sync.WaitGroup

	mu        sync.Mutex
	delivered map[int]bool
}

// Serve answers on socket until Close.
func Serve(socket string, open func(index int) (archive.Content, error)) (*Server, error) {
	s := &Server{open: open, dir: filepath.Dir(socket), delivered: map[int]bool{}}
	if err := withAddress(socket, func(addr *net.UnixAddr) (err error) {
		s.listener, err = net.ListenUnix("unix", addr)
		return err
	}); err != nil {
		return nil, err
	}
	s.listener.SetUnlinkOnClose(false)
	s.leaving, s.leave = context.WithCancel(context.Background())
	s.busy.Go(func() {
		defer func() { _ = s.listener.Close() }() // Or wait would queue for an answer that never comes.
		for {
			c, err := s.listener.AcceptUnix()
			if err != nil {
				return
			}
			s.busy.Go(func() { s.answer(conn{c}) })
		}
	})
	return s, nil
}

// Close stops answering, and returns the indexes of the outputs that wait has whole.
// An archive that is under way is finished into a file, so that its upload goes on unbroken.
func (s *Server) Close() map[int]bool {
	s.leave()
	_ = s.listener.Close()
	s.busy.Wait()
	return s.delivered
}

func (s *Server) answer(c conn) {
	defer func() { _ = c.Close() }()
	defer context.AfterFunc(s.leaving, func() { _ = c.SetReadDeadline(time.Now()) })()
	request, _, err := c.receive()
	if err != nil {
		return
	}
	if err = s.deliver(c, request.Index); err != nil && !errors.Is(err, ErrGone) {
		_ = c.send(failure(err), nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delivered[request.Index] = err == nil
}

func (s *Server) deliver(c conn, index int) error {
	content, err := s.open(index)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	switch {
	case content.File != nil:
		return c.send(message{Kind: kindFile}, content.File)
	case content.Pack != nil:
		if err := c.offer(message{Kind: kindArchive, Bound: content.Bound, Dir: content.Dir}, nil); err != nil {
			return err
		}
		return s.stream(c, content.Pack)
	}
	if err := c.offer(message{Kind: kindFiles}, nil); err != nil {
		return err
	}
	if err := content.Files(func(name string, file *os.File) error {
		defer func() { _ = file.Close() }()
		return c.offer(message{Name: []byte(name)}, file)
	}); err != nil {
		return err
	}
	return c.send(message{}, nil)
}

// offer sends a reply and waits to be asked for more.
func (c conn) offer(m message, file *os.File) error {
	if err := c.send(m, file); err != nil {
		return err
	}
	_, _, err := c.receive()
	return err
}

func (s *Server) stream(c conn, pack func(io.Writer) error) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	widen(w)
	out := &spillWriter{pipe: w, dir: s.dir}
	defer out.close()
	err = c.send(message{}, r)
	_ = r.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(s.leaving, func() { _ = w.SetWriteDeadline(time.Now()) })()
	if err := pack(out); err != nil {
		return err
	}
	if out.spill != nil {
		if _, err := out.spill.Seek(0, io.SeekStart); err != nil {
			return err
		}
	}
	return c.send(message{Size: out.size}, out.spill)
}

// spillWriter writes to a pipe until that times out, and then to an unlinked file.
type spillWriter struct {
	pipe, spill *os.File
	dir         string
	size        int64
}

func (w *spillWriter) Write(p []byte) (n int, err error) {
	defer func() { w.size += int64(n) }()
	if w.spill == nil {
		if n, err = w.pipe.Write(p); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		if w.spill, err = os.CreateTemp(w.dir, "spill"); err != nil {
			return n, err
		}
		_ = os.Remove(w.spill.Name())
	}
	more, err := w.spill.Write(p[n:])
	return n + more, err
}

func (w *spillWriter) close() {
	_ = w.pipe.Close()
	if w.spill != nil {
		_ = w.spill.Close()
	}
}
