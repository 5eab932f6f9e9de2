package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/meshwait/meshwait/internal/podfs"
	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// largestArchive keeps a wild bound from overflowing the sums that a store does with it.
const largestArchive = 1 << 50

// Open asks the emissary for one output artifact, by its index in the template.
func Open(ctx context.Context, socket string, index int) (archive.Content, error) {
	var c conn
	if info, err := os.Lstat(socket); err != nil || info.Mode().Type() != os.ModeSocket {
		return archive.Content{}, ErrGone
	}
	if err := withAddress(socket, func(addr *net.UnixAddr) (err error) {
		c.UnixConn, err = net.DialUnix("unix", nil, addr)
		return err
	}); err != nil {
		return archive.Content{}, ErrGone
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	content, err := c.open(index)
	content.Close = func() error {
		stop()
		if content.File != nil {
			_ = content.File.Close()
		}
		return c.Close()
	}
	if err != nil {
		_ = content.Close()
		return archive.Content{}, err
	}
	return content, nil
}

func (c conn) ask(m message) (message, *os.File, error) {
	if err := c.send(m, nil); err != nil {
		return m, nil, err
	}
	return c.receive()
}

func (c conn) open(index int) (archive.Content, error) {
	reply, file, err := c.ask(message{Index: index})
	switch {
	case err != nil:
		return archive.Content{}, err
	case reply.Kind == kindArchive:
		return archive.Content{Bound: min(max(reply.Bound, 0), largestArchive), Pack: c.pack, Dir: reply.Dir}, nil
	case reply.Kind == kindFiles:
		return archive.Content{Files: c.files, Dir: true}, nil
	case file == nil:
		return archive.Content{}, errors.New("no file came from the main container; are too many open?")
	}
	file, err = podfs.Regular(file, nil)
	return archive.Content{File: file}, err
}

func (c conn) files(yield func(string, *os.File) error) error {
	for {
		reply, file, err := c.ask(message{})
		if err != nil || reply.Name == nil {
			return err
		}
		if file == nil {
			return fmt.Errorf("%q did not come from the main container; are too many files open?", reply.Name)
		}
		if file, err = podfs.Regular(file, nil); err != nil {
			return err
		}
		if !filepath.IsLocal(string(reply.Name)) { // It would become a key outside the artifact's.
			_ = file.Close()
			return fmt.Errorf("the main container sent the name %q", reply.Name)
		}
		if err := yield(string(reply.Name), file); err != nil {
			return err
		}
	}
}

// pack copies the pipe, and then the file into which a departing emissary spilled the rest.
func (c conn) pack(w io.Writer) error {
	_, pipe, err := c.ask(message{})
	if err != nil {
		return err
	}
	total, err := drain(w, pipe)
	if err != nil {
		return err
	}
	end, rest, err := c.receive()
	if err != nil {
		return err
	}
	n, err := drain(w, rest)
	if err == nil && total+n != end.Size {
		err = fmt.Errorf("got %d of the archive's %d bytes from the main container", total+n, end.Size)
	}
	return err
}

func drain(w io.Writer, file *os.File) (int64, error) {
	if file == nil {
		return 0, nil
	}
	defer func() { _ = file.Close() }()
	return io.CopyBuffer(w, struct{ io.Reader }{file}, make([]byte, 256<<10)) // File.WriteTo would use a small buffer.
}
