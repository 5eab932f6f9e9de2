package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zip"
	"github.com/klauspost/pgzip"
	"golang.org/x/sys/unix"
)

// IsTarGz reports whether head, the start of a file, is gzip with a valid first tar header.
func IsTarGz(head []byte) bool {
	return firstHeader(bytes.NewReader(head)) != nil
}

// HoldsDirectory reports whether a gzipped tar starts with a directory.
func HoldsDirectory(file io.ReaderAt) bool {
	h := firstHeader(io.NewSectionReader(file, 0, 1<<20))
	return h != nil && h.Typeflag == tar.TypeDir
}

func firstHeader(r io.Reader) *tar.Header {
	zr, err := gzip.NewReader(r)
	if err != nil {
		return nil
	}
	h, _ := tar.NewReader(zr).Next()
	return h
}

// Untar unpacks a gzipped tar into dest.
func Untar(r io.Reader, dest *Dest) error {
	zr, err := pgzip.NewReaderN(bufio.NewReaderSize(r, copyBuffer), gzipBlock, 4)
	if err != nil {
		return fmt.Errorf("read as tar.gz: %w", err)
	}
	defer func() { _ = zr.Close() }()
	tr := tar.NewReader(zr)
	for {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read as tar.gz: %w", err)
		}
		if err := untarEntry(h, tr, dest); err != nil {
			return fmt.Errorf("entry %q: %w", h.Name, err)
		}
	}
	// The checksum comes after the tar's end. Padding after the checksum is harmless.
	const mostPadding = 64 << 20
	n, err := io.Copy(io.Discard, io.LimitReader(zr, mostPadding))
	if n == mostPadding {
		err = errors.New("more than 64 MiB follow the last entry")
	}
	if err != nil && !errors.Is(err, pgzip.ErrHeader) {
		return fmt.Errorf("read as tar.gz: %w", err)
	}
	return nil
}

func untarEntry(h *tar.Header, body io.Reader, dest *Dest) error {
	switch h.Typeflag {
	case tar.TypeDir:
		return dest.mkdir(h.Name)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		return dest.write(h.Name, fs.FileMode(h.Mode).Perm(), h.ModTime, h.Size, body)
	case tar.TypeSymlink:
		return dest.symlink(h.Name, h.Linkname)
	case tar.TypeLink:
		return dest.link(h.Name, h.Linkname)
	}
	return dest.admit(h.Size) // Devices and pipes hold no data.
}

// Unzip unpacks a zip file into dest.
func Unzip(file *os.File, dest *Dest) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	zr, err := zip.NewReader(file, info.Size())
	if err != nil {
		return fmt.Errorf("read as zip: %w", err)
	}
	for _, f := range zr.File {
		if err := unzipEntry(f, dest); err != nil {
			return fmt.Errorf("entry %q: %w", f.Name, err)
		}
	}
	return nil
}

func unzipEntry(f *zip.File, dest *Dest) error {
	if f.Mode().IsDir() {
		return dest.mkdir(f.Name)
	}
	body, err := f.Open()
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if f.Mode()&fs.ModeSymlink == 0 {
		modified := f.Modified
		if f.ModifiedDate == 0 { //nolint:staticcheck // Only the raw field shows that no time was stored.
			modified = never
		}
		return dest.write(f.Name, f.Mode().Perm(), modified, int64(f.UncompressedSize64), body)
	}
	target, err := io.ReadAll(io.LimitReader(body, unix.PathMax))
	if err != nil {
		return err
	}
	return dest.symlink(f.Name, string(target))
}
