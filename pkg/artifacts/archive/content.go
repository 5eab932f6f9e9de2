// Package archive turns files and directories into what is stored, and back.
package archive

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// Format is an archive strategy.
type Format string

// The formats. Auto packs as Tar, and unpacks only what proves to be a gzipped tar.
const (
	Auto Format = ""
	Tar  Format = "tar"
	Zip  Format = "zip"
	None Format = "none"
)

// Strategy says how to pack.
type Strategy struct {
	Format Format
	// Level is the gzip level for Tar; nil lets this package choose.
	Level *int
}

// ErrChanged reports a source that was written to while it was read. Reading it again may work.
var ErrChanged = errors.New("changed while it was read")

// OpenFlags opens a source without blocking on a named pipe.
const OpenFlags = os.O_RDONLY | syscall.O_NONBLOCK

// Content is what to store for one artifact. Exactly one of File, Pack and Files is set.
type Content struct {
	// File is stored as it is.
	File *os.File
	// Pack writes an archive of at most Bound bytes.
	Pack  func(io.Writer) error
	Bound int64
	// Files yields each regular file of a directory, with its relative path. The callee closes the file.
	Files func(yield func(name string, file *os.File) error) error
	// Dir is set if the artifact is a directory, archived or not.
	Dir bool
	// Close releases the source.
	Close func() error
}

// Open describes what to store for src, a file or directory whose archive entries are rooted at name.
// It takes ownership of src. No symlink below src is followed.
func Open(src *os.File, name string, strategy Strategy) (Content, error) {
	info, err := src.Stat()
	var content Content
	if err == nil {
		content, err = open(src, info, name, strategy)
	}
	if err != nil {
		_ = src.Close()
		return Content{}, err
	}
	content.Dir, content.Close = info.IsDir(), src.Close
	return content, nil
}

func open(src *os.File, info os.FileInfo, name string, strategy Strategy) (Content, error) {
	switch {
	case !info.IsDir() && !info.Mode().IsRegular():
		return Content{}, fmt.Errorf("%s is not a regular file or directory", src.Name())
	case strategy.Format == None && info.IsDir():
		return Content{Files: func(yield func(string, *os.File) error) error { return eachFile(src, yield) }}, nil
	case strategy.Format == None:
		return Content{File: src}, nil
	}
	bound, err := measure(src)
	if strategy.Format == Zip {
		return Content{Bound: bound, Pack: func(w io.Writer) error { return writeZip(w, src, name) }}, err
	}
	return Content{Bound: bound, Pack: func(w io.Writer) error { return writeTar(w, src, name, strategy.Level) }}, err
}

// measure bounds the size of an archive of src, so that a store can choose its part size.
func measure(src *os.File) (int64, error) {
	const perEntry, trailer = 2048, 64 << 10
	total := int64(trailer)
	err := walk(src, func(e entry) error {
		total += e.stat.Size + perEntry + 2*int64(len(e.rel))
		return nil
	})
	return total + total/100, err
}

func eachFile(dir *os.File, yield func(string, *os.File) error) error {
	return walk(dir, func(e entry) error {
		switch e.kind() {
		case syscall.S_IFDIR, syscall.S_IFLNK: // An object store has neither.
			return nil
		case syscall.S_IFREG:
			file, err := e.open()
			if err != nil {
				return err
			}
			return yield(e.rel, file)
		}
		return e.unsupported()
	})
}
