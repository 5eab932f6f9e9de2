package artifacts

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// ErrWrongKind reports a file for a placeholder that is a directory, or the reverse.
var ErrWrongKind = errors.New("wrong kind of placeholder")

// Target says where a loaded artifact goes, and in what shape.
type Target struct {
	Path   string
	Format archive.Format
	Limits archive.Limits
	// Mode, if set, is applied to Path, and with Recurse to all below it.
	Mode    *fs.FileMode
	Recurse bool
	// Placeholder means that Path is an empty file or directory that is mounted elsewhere,
	// so it must be filled in place. A file is first assembled in Scratch.
	Placeholder bool
	Scratch     string
}

// Receive gives fetch a free path to download to. Fetch returns the path of the finished
// file or directory, which only then is moved to the target.
func (t Target) Receive(fetch func(download string) (string, error)) error {
	parent := filepath.Dir(t.Path)
	existing, err := os.Lstat(t.Path)
	isDir := err == nil && existing.IsDir()
	switch {
	case t.Placeholder && isDir:
		parent = t.Path
	case t.Placeholder:
		parent = t.Scratch
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(parent, ".meshwait-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	result, err := fetch(filepath.Join(work, "download"))
	if err != nil {
		return err
	}
	switch {
	case t.Placeholder:
		err = t.fill(result, isDir)
	case isDir:
		err = fmt.Errorf("%s already exists and is a directory", t.Path)
	default:
		err = replace(result, t.Path)
	}
	if err := cmp.Or(err, os.RemoveAll(work)); err != nil {
		return err
	}
	return t.chmod()
}

func replace(result, target string) error {
	if info, err := os.Lstat(result); err == nil && info.IsDir() {
		_ = os.Remove(target) // A rename puts a file over a file, but not a directory.
	}
	return os.Rename(result, target)
}

// Unpack turns a finished download into the artifact, as a fetch for Receive must.
func (t Target) Unpack(download string) (string, error) {
	file, err := os.Open(download)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	switch t.format(file) {
	case archive.Tar:
		return t.extract(download, func(dest *archive.Dest) error { return archive.Untar(file, dest) })
	case archive.Zip:
		return t.extract(download, func(dest *archive.Dest) error { return archive.Unzip(file, dest) })
	default:
		return download, nil
	}
}

// Untar puts the contents of a gzipped tar at the target.
func (t Target) Untar(r io.Reader) error {
	return t.Receive(func(download string) (string, error) {
		return t.extract(download, func(dest *archive.Dest) error { return archive.Untar(r, dest) })
	})
}

func (t Target) format(file *os.File) archive.Format {
	if t.Format != archive.Auto {
		return t.Format
	}
	head := make([]byte, headSize)
	n, _ := file.ReadAt(head, 0)
	if archive.IsTarGz(head[:n]) {
		return archive.Tar
	}
	return archive.None
}

// extract returns the archive's one top-level entry, or else the directory that holds them all.
func (t Target) extract(download string, unpack func(*archive.Dest) error) (string, error) {
	dir := download + ".unpacked"
	if err := os.Mkdir(dir, 0o777); err != nil {
		return "", err
	}
	dest, err := archive.NewDest(dir, 0o755, t.Limits)
	if err != nil {
		return "", err
	}
	if err := cmp.Or(unpack(dest), dest.Close()); err != nil {
		return "", err
	}
	top, err := os.ReadDir(dir)
	if err != nil || len(top) != 1 {
		return dir, err
	}
	if top[0].Type()&fs.ModeSymlink != 0 {
		return "", fmt.Errorf("the archive holds only the symlink %q, which points outside it", top[0].Name())
	}
	return filepath.Join(dir, top[0].Name()), nil
}

func (t Target) fill(result string, isDir bool) error {
	info, err := os.Lstat(result)
	if err != nil {
		return err
	}
	if info.IsDir() != isDir {
		return ErrWrongKind
	}
	if isDir {
		err = moveChildren(result, t.Path)
	} else {
		err = overwrite(result, t.Path)
	}
	if err != nil {
		return err
	}
	return cmp.Or(os.Chmod(t.Path, info.Mode().Perm()), os.Chtimes(t.Path, info.ModTime(), info.ModTime()))
}

func moveChildren(from, to string) error {
	children, err := os.ReadDir(from)
	for _, child := range children {
		if err == nil {
			err = os.Rename(filepath.Join(from, child.Name()), filepath.Join(to, child.Name()))
		}
	}
	return err
}

func overwrite(from, to string) error {
	_ = os.Chmod(from, 0o600) // Its own mode may forbid reading; fill has noted that mode.
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return cmp.Or(copyFromStart(out, src), out.Close())
}

func (t Target) chmod() error {
	if t.Mode == nil {
		return nil
	}
	if t.Recurse {
		return chmodAll(t.Path, *t.Mode)
	}
	return os.Chmod(t.Path, *t.Mode)
}

// chmodAll goes bottom up, as the mode may forbid entering a directory, and follows no symlink.
func chmodAll(path string, mode fs.FileMode) error {
	info, err := os.Lstat(path)
	if err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return err
	}
	if info.IsDir() {
		children, err := os.ReadDir(path)
		for _, child := range children {
			if err == nil {
				err = chmodAll(filepath.Join(path, child.Name()), mode)
			}
		}
		if err != nil {
			return err
		}
	}
	return os.Chmod(path, mode)
}
