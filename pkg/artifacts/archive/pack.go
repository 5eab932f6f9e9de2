package archive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"runtime/debug"

	"github.com/klauspost/compress/zip"
	"github.com/klauspost/pgzip"
	"golang.org/x/sys/unix"
)

const (
	defaultLevel = 5
	gzipBlock    = 512 << 10
	// gzipWorkerCost covers a block in, a block out, and a compressor's tables.
	gzipWorkerCost = 4 << 20
	copyBuffer     = 128 << 10
)

// gzipWorkers keeps every core busy within a third of the process's memory limit.
func gzipWorkers() int {
	affordable := debug.SetMemoryLimit(-1) / 3 / gzipWorkerCost
	return int(max(2, min(int64(2*runtime.GOMAXPROCS(0)), affordable, 16)))
}

func writeTar(w io.Writer, src *os.File, name string, level *int) error {
	if level == nil {
		level = new(defaultLevel)
	}
	zw, err := pgzip.NewWriterLevel(w, *level)
	if err != nil {
		return fmt.Errorf("compressionLevel: %w", err)
	}
	if err := zw.SetConcurrency(gzipBlock, gzipWorkers()); err != nil {
		return err
	}
	tw := tar.NewWriter(zw)
	buf := make([]byte, copyBuffer)
	err = walk(src, func(e entry) error {
		header, err := tarHeader(e, name)
		if err != nil {
			return err
		}
		if err := tw.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
			return err
		}
		return e.copyTo(tw, buf)
	})
	if err == nil {
		err = tw.Close()
	}
	return cmp.Or(err, zw.Close())
}

// tarHeader stores a hard link as a file of its own, since the stock executor drops link entries.
func tarHeader(e entry, name string) (*tar.Header, error) {
	h := &tar.Header{
		Name: path.Join(name, e.rel), Mode: int64(e.stat.Mode & 0o7777), ModTime: e.modTime(),
		Uid: int(e.stat.Uid), Gid: int(e.stat.Gid),
	}
	var err error
	switch e.kind() {
	case unix.S_IFREG:
		h.Typeflag, h.Size = tar.TypeReg, e.stat.Size
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = e.readlink()
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case unix.S_IFCHR, unix.S_IFBLK:
		h.Typeflag = tar.TypeChar
		if e.kind() == unix.S_IFBLK {
			h.Typeflag = tar.TypeBlock
		}
		device := uint64(e.stat.Rdev) //nolint:unconvert // 32 bits on macOS
		h.Devmajor, h.Devminor = int64(unix.Major(device)), int64(unix.Minor(device))
	default:
		err = e.unsupported()
	}
	return h, err
}

func writeZip(w io.Writer, src *os.File, name string) error {
	buffered := bufio.NewWriterSize(w, copyBuffer)
	zw := zip.NewWriter(buffered)
	buf := make([]byte, copyBuffer)
	if err := walk(src, func(e entry) error { return zipEntry(zw, e, name, buf) }); err != nil {
		return err
	}
	return cmp.Or(zw.Close(), buffered.Flush())
}

// zipEntry opens modes to all, as the stock executor does: the next step may run as another user.
func zipEntry(zw *zip.Writer, e entry, name string, buf []byte) error {
	h := &zip.FileHeader{Name: path.Join(name, e.rel), Method: zip.Deflate, Modified: e.modTime()}
	fill := func(io.Writer) error { return nil }
	switch e.kind() {
	case unix.S_IFDIR:
		h.Name += "/"
		h.SetMode(fs.ModeDir | 0o777)
	case unix.S_IFLNK:
		target, err := e.readlink()
		if err != nil {
			return err
		}
		h.SetMode(fs.ModeSymlink | 0o777)
		fill = func(w io.Writer) error { _, err := io.WriteString(w, target); return err }
	case unix.S_IFREG:
		h.SetMode(0o666)
		if e.stat.Mode&0o111 != 0 {
			h.SetMode(0o777)
		}
		fill = func(w io.Writer) error { return e.copyTo(w, buf) }
	default:
		return e.unsupported()
	}
	w, err := zw.CreateHeader(h)
	if err != nil {
		return err
	}
	return fill(w)
}
