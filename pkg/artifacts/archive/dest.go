package archive

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// Limits bound what one artifact may unpack to. A zero field means no limit.
type Limits struct {
	Entries, Bytes int64
}

// ErrLimit reports an artifact that is past its Limits.
var ErrLimit = errors.New("artifact is past its limit")

// never leaves a file's time as it is.
var never time.Time

// Dest is a directory that no name or symlink can lead out of. It is for one goroutine.
type Dest struct {
	root         *os.Root
	dirMode      fs.FileMode
	limits, used Limits
	buf          []byte
	// Neighbours come together, so the last entry's directory stays open.
	dir     *os.Root
	dirName string
}

// NewDest opens dir. Directories made below it get dirMode.
func NewDest(dir string, dirMode fs.FileMode, limits Limits) (*Dest, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Dest{root: root, dirMode: dirMode, limits: limits, buf: make([]byte, copyBuffer)}, nil
}

// Close releases the directory.
func (d *Dest) Close() error {
	d.leave()
	return d.root.Close()
}

// Create makes an empty file that will hold size bytes, in place of any earlier one.
func (d *Dest) Create(name string, mode fs.FileMode, size int64) (file *os.File, err error) {
	err = d.place(name, size, func(base string) error {
		file, err = d.dir.OpenFile(base, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
		return err
	})
	return file, err
}

func (d *Dest) write(name string, mode fs.FileMode, modified time.Time, size int64, body io.Reader) error {
	file, err := d.Create(name, mode, size)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, body, d.buf) // File.ReadFrom would allocate for each entry.
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return d.dir.Chtimes(filepath.Base(file.Name()), never, modified)
}

// symlink keeps any target: a link is only text here, as nothing is written through one that leads out.
func (d *Dest) symlink(name, target string) error {
	return d.place(name, 0, func(base string) error { return d.dir.Symlink(target, base) })
}

func (d *Dest) link(name, target string) error {
	target, err := local(target)
	if err != nil {
		return err
	}
	return d.place(name, 0, func(base string) error { return d.root.Link(target, path.Join(d.dirName, base)) })
}

func (d *Dest) mkdir(name string) error {
	name, err := local(name)
	if err := cmp.Or(err, d.admit(0)); err != nil {
		return err
	}
	return d.root.MkdirAll(name, d.dirMode)
}

func (d *Dest) place(name string, size int64, create func(base string) error) error {
	name, err := local(name)
	if err := cmp.Or(err, d.admit(size)); err != nil {
		return err
	}
	if err := d.enter(path.Dir(name)); err != nil {
		return err
	}
	base := path.Base(name)
	if err = create(base); errors.Is(err, fs.ErrExist) {
		if err = d.dir.Remove(base); err == nil {
			err = create(base)
		}
	}
	return err
}

func (d *Dest) enter(name string) (err error) {
	if d.dir != nil && d.dirName == name {
		return nil
	}
	d.leave()
	if err := d.root.MkdirAll(name, d.dirMode); err != nil {
		return err
	}
	d.dir, err = d.root.OpenRoot(name)
	d.dirName = name
	return err
}

func (d *Dest) leave() {
	if d.dir != nil {
		_ = d.dir.Close()
		d.dir = nil
	}
}

// admit counts an entry before any of it is written.
func (d *Dest) admit(size int64) error {
	if d.used.Entries++; d.limits.Entries > 0 && d.used.Entries > d.limits.Entries {
		return fmt.Errorf("%w of %d entries", ErrLimit, d.limits.Entries)
	}
	if d.limits.Bytes > 0 && (size < 0 || size > d.limits.Bytes-d.used.Bytes) {
		return fmt.Errorf("%w of %d unpacked bytes", ErrLimit, d.limits.Bytes)
	}
	d.used.Bytes += size
	return nil
}

// local drops a leading slash, as tar does, and refuses a name that climbs out.
func local(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(clean) {
		return "", fmt.Errorf("%q leads outside the destination", name)
	}
	return clean, nil
}
