package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// entry is one file of a walk. It is reached through its directory's descriptor,
// so neither a swapped-in symlink nor the length of its path matters.
type entry struct {
	top  *os.File
	dir  *os.File // nil for top itself
	rel  string   // "" for top itself
	stat unix.Stat_t
}

func (e entry) kind() uint32       { return uint32(e.stat.Mode) & unix.S_IFMT } //nolint:unconvert // 16 bits on macOS
func (e entry) path() string       { return path.Join(e.top.Name(), e.rel) }
func (e entry) modTime() time.Time { return time.Unix(e.stat.Mtim.Unix()) }

func (e entry) unsupported() error {
	return fmt.Errorf("%s is a socket, device or pipe, which this archive strategy cannot hold", e.path())
}

// fail reports a file that vanished as a change, lest it pass for an absent optional artifact.
func (e entry) fail(op string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s %w", e.path(), ErrChanged)
	}
	return &fs.PathError{Op: op, Path: e.path(), Err: err}
}

func (e entry) open() (*os.File, error) {
	for {
		fd, err := unix.Openat(int(e.dir.Fd()), path.Base(e.rel), OpenFlags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err == nil {
			_ = unix.SetNonblock(fd, false) // Spares a futile attempt to poll it.
			return os.NewFile(uintptr(fd), e.path()), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, e.fail("open", err)
		}
	}
}

func (e entry) readlink() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(e.dir.Fd()), path.Base(e.rel), target)
	if err != nil {
		return "", e.fail("readlink", err)
	}
	return string(target[:n]), nil
}

// copyTo writes the file's bytes, and fails unless they are the ones that stat described.
func (e entry) copyTo(w io.Writer, buf []byte) error {
	file := e.top
	if e.dir != nil {
		var err error
		if file, err = e.open(); err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	n, err := io.CopyBuffer(w, io.NewSectionReader(file, 0, e.stat.Size), buf)
	if err != nil {
		return err
	}
	after, err := file.Stat()
	if err != nil {
		return err
	}
	if n != e.stat.Size || after.Size() != n || !after.ModTime().Equal(e.modTime()) {
		return fmt.Errorf("%s %w", e.path(), ErrChanged)
	}
	return nil
}

// walk visits top and everything below it, in lexical order.
func walk(top *os.File, visit func(entry) error) error {
	e := entry{top: top}
	if err := unix.Fstat(int(top.Fd()), &e.stat); err != nil {
		return e.fail("stat", err)
	}
	if err := visit(e); err != nil || e.kind() != unix.S_IFDIR {
		return err
	}
	if _, err := top.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return walkBelow(e, top, visit)
}

func walkBelow(parent entry, dir *os.File, visit func(entry) error) error {
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return parent.fail("list", err)
	}
	slices.Sort(names)
	for _, name := range names {
		e := entry{top: parent.top, dir: dir, rel: path.Join(parent.rel, name)}
		if err := unix.Fstatat(int(dir.Fd()), name, &e.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return e.fail("stat", err)
		}
		if err := visit(e); err != nil {
			return err
		}
		if e.kind() != unix.S_IFDIR {
			continue
		}
		sub, err := e.open()
		if err != nil {
			return err
		}
		err = walkBelow(e, sub, visit)
		_ = sub.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
