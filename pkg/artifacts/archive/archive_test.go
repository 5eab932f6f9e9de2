package archive_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

func open(t *testing.T, path string, strategy archive.Strategy) archive.Content {
	file, err := os.OpenFile(path, archive.OpenFlags, 0)
	require.NoError(t, err)
	content, err := archive.Open(file, "top", strategy)
	require.NoError(t, err)
	t.Cleanup(func() { _ = content.Close() })
	return content
}

// unpack unpacks into parent/dest, beside a file that must stay as it is.
func unpack(t *testing.T, format archive.Format, data []byte, limits archive.Limits) (string, error) {
	parent := t.TempDir()
	dir, victim, packed := filepath.Join(parent, "dest"), filepath.Join(parent, "victim"), filepath.Join(parent, "packed")
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.WriteFile(victim, []byte("safe"), 0o644))
	require.NoError(t, os.WriteFile(packed, data, 0o644))
	file, err := os.Open(packed)
	require.NoError(t, err)
	dest, err := archive.NewDest(dir, 0o755, limits)
	require.NoError(t, err)
	if format == archive.Zip {
		err = archive.Unzip(file, dest)
	} else {
		err = archive.Untar(file, dest)
	}
	_, _ = dest.Close(), file.Close()
	neighbours, _ := os.ReadDir(parent)
	kept, _ := os.ReadFile(victim)
	require.Len(t, neighbours, 3, "something was written outside")
	require.Equal(t, "safe", string(kept))
	return dir, err
}

func describe(t *testing.T, dir string) map[string]string {
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer func() { _ = root.Close() }()
	tree := map[string]string{}
	require.NoError(t, fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := root.Lstat(name)
		require.NoError(t, err)
		switch {
		case entry.IsDir():
			tree[name] = "directory"
		case entry.Type() == fs.ModeSymlink:
			tree[name], err = root.Readlink(name)
		default:
			var data []byte
			data, err = root.ReadFile(name)
			tree[name] = fmt.Sprint(info.Mode()&0o100, info.ModTime().Unix(), string(data))
		}
		return err
	}))
	return tree
}

func TestOrdinaryFilesSurvive(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 25) // Past PATH_MAX.
	require.NoError(t, root.MkdirAll(deep+"void", 0o755))
	for name, data := range map[string]string{"empty": "", "a b+%#?é": "odd", deep + "f": "deep", "run": "#!", "..dots": "x", "big": strings.Repeat("text ", 500_000)} {
		require.NoError(t, root.WriteFile(name, []byte(data), 0o644))
		require.NoError(t, root.Chtimes(name, time.Time{}, time.Unix(1_700_000_000, 0)))
	}
	require.NoError(t, root.Chmod("run", 0o755))
	require.NoError(t, root.Link("run", "hard"))
	for name, target := range map[string]string{"link": "run", "dangling": "gone", "python": "/usr/bin/python3", "up": "../sibling"} {
		require.NoError(t, root.Symlink(target, name))
	}
	strategies := []archive.Strategy{{Format: archive.Zip}, {Format: archive.Tar}}
	for level := -2; level <= 9; level++ {
		strategies = append(strategies, archive.Strategy{Format: archive.Tar, Level: &level})
	}
	for _, strategy := range strategies {
		content := open(t, dir, strategy)
		var packed bytes.Buffer
		require.NoError(t, content.Pack(&packed))
		require.LessOrEqual(t, int64(packed.Len()), content.Bound)
		require.Equal(t, strategy.Format == archive.Tar, archive.IsTarGz(packed.Bytes()))
		got, err := unpack(t, strategy.Format, packed.Bytes(), archive.Limits{})
		require.NoError(t, err)
		require.Equal(t, describe(t, dir), describe(t, got+"/top"))
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestPackReportsWhatWouldMakeAShortArchive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	require.NoError(t, os.Truncate(path, 64<<20))
	stored := archive.Strategy{Format: archive.Tar, Level: new(0)}
	require.ErrorIs(t, open(t, path, stored).Pack(writerFunc(func(p []byte) (int, error) {
		return len(p), os.Truncate(path, 32<<20)
	})), archive.ErrChanged)
	for _, format := range []archive.Format{archive.Tar, archive.Zip} {
		require.ErrorIs(t, open(t, path, archive.Strategy{Format: format}).Pack(writerFunc(func([]byte) (int, error) {
			return 0, io.ErrClosedPipe
		})), io.ErrClosedPipe)
	}
	require.ErrorContains(t, open(t, path, archive.Strategy{Format: archive.Tar, Level: new(12)}).Pack(io.Discard), "compressionLevel")
}

func tarOf(headers ...tar.Header) []byte {
	var data bytes.Buffer
	zw := gzip.NewWriter(&data)
	tw := tar.NewWriter(zw)
	for _, h := range headers {
		h.Mode = 0o644
		_ = tw.WriteHeader(&h)
		_, _ = tw.Write(bytes.Repeat([]byte("x"), int(min(h.Size, 100))))
	}
	_, _ = tw.Close(), zw.Close()
	return data.Bytes()
}

func zipOf(headers ...tar.Header) []byte {
	var data bytes.Buffer
	zw := zip.NewWriter(&data)
	for _, h := range headers {
		header := &zip.FileHeader{Name: h.Name}
		header.SetMode(h.FileInfo().Mode() | 0o644)
		if w, err := zw.CreateHeader(header); err == nil {
			_, _ = io.WriteString(w, h.Linkname)
		}
	}
	_ = zw.Close()
	return data.Bytes()
}

func file(name string) tar.Header { return tar.Header{Name: name, Size: 1} }

func symlink(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
}

func TestUnsafeEntriesAreRefused(t *testing.T) {
	for name, headers := range map[string][]tar.Header{
		"dots":             {file("../victim")},
		"inner dots":       {file("a/../../victim")},
		"through a link":   {symlink("l", ".."), file("l/victim")},
		"through two":      {symlink("a", "."), symlink("a/b", ".."), file("b/victim")},
		"through absolute": {symlink("l", t.TempDir()), file("l/victim")},
		"directory":        {symlink("l", ".."), {Name: "l/made/", Typeflag: tar.TypeDir}},
	} {
		for format, pack := range map[archive.Format]func(...tar.Header) []byte{archive.Tar: tarOf, archive.Zip: zipOf} {
			_, err := unpack(t, format, pack(headers...), archive.Limits{})
			require.Error(t, err, "%s in a %s", name, format)
		}
	}
	_, err := unpack(t, archive.Tar, tarOf(hardLink("h", "../victim")), archive.Limits{})
	require.ErrorContains(t, err, "outside")
}

func TestOddEntriesStayInside(t *testing.T) {
	data := tarOf(tar.Header{Name: "./", Typeflag: tar.TypeDir}, file("/abs/f"), symlink("l", "../victim"), file("l"), hardLink("h", "abs/f"))
	dir, err := unpack(t, archive.Tar, append(data, make([]byte, 512)...), archive.Limits{})
	require.NoError(t, err)
	for _, name := range []string{"abs/f", "l", "h"} {
		got, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, "x", string(got), name)
	}
}

func TestLimitsRefuseBeforeWriting(t *testing.T) {
	dir, err := unpack(t, archive.Tar, tarOf(tar.Header{Name: "bomb", Size: 1 << 50}), archive.Limits{Bytes: 1 << 40})
	require.ErrorIs(t, err, archive.ErrLimit)
	require.NoFileExists(t, dir+"/bomb")
	_, err = unpack(t, archive.Zip, zipOf(file("a"), file("b"), file("c")), archive.Limits{Entries: 2})
	require.ErrorIs(t, err, archive.ErrLimit)
	_, err = unpack(t, archive.Tar, tarOf(file("a"), file("b")), archive.Limits{Entries: 2, Bytes: 2})
	require.NoError(t, err)
}

func TestEveryCutAndABadChecksumAreErrors(t *testing.T) {
	data := tarOf(file("a"), file("b"))
	for n := range len(data) {
		_, err := unpack(t, archive.Tar, data[:n], archive.Limits{})
		require.Error(t, err, "cut to %d of %d bytes", n, len(data))
	}
	data[len(data)-6] ^= 1
	_, err := unpack(t, archive.Tar, data, archive.Limits{})
	require.ErrorContains(t, err, "checksum")
}

// FuzzUnpack builds archives from lines of "kind name target", so that it explores paths and not gzip's checksum.
func FuzzUnpack(f *testing.F) {
	f.Add("s l ..\nf l/victim\nh h l/victim\nd a/../b")
	f.Add("d a\ns a/l ../a\nf a/l/l/f\nh victim a/f")
	f.Fuzz(func(t *testing.T, script string) {
		var headers []tar.Header
		for line := range strings.Lines(script) {
			words := append(strings.Fields(line), "", "", "")
			if strings.HasPrefix(words[2], "/") {
				words[2] = "." + words[2] // A bug must not reach the machine's own files.
			}
			kind := map[string]byte{"s": tar.TypeSymlink, "h": tar.TypeLink, "d": tar.TypeDir}[words[0]]
			headers = append(headers, tar.Header{Typeflag: kind, Name: words[1], Linkname: words[2]})
		}
		_, _ = unpack(t, archive.Tar, tarOf(headers...), archive.Limits{Entries: 50})
		_, _ = unpack(t, archive.Zip, zipOf(headers...), archive.Limits{Entries: 50})
	})
}
