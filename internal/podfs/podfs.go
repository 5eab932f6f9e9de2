// Package podfs is the files by which a pod's containers talk: Argo's, and meshwait's gate and hold.
//
// The user's containers can write to these directories, and wait holds the store's credentials.
// So every file is opened through an os.Root, which no symlink leads out of.
package podfs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// Paths that the controller fixes.
const (
	RunDir         = "/var/run/argo"
	MirrorDir      = "/mainctrfs"
	InputsDir      = "/argo/inputs/artifacts"
	SecretsDir     = "/argo/secret"
	ScriptFile     = "/argo/staging/script"
	OffloadedFile  = "/argo/config/ARGO_TEMPLATE"
	TerminationLog = "/dev/termination-log"
)

// MaxParameter is the API server's limit on a request, so no larger parameter could be reported.
const MaxParameter = 3 << 20

// ErrTooLarge reports a file that is past the limit that it was read with.
var ErrTooLarge = errors.New("too large")

// FS is one container's view of the pod.
type FS struct {
	// Root is prefixed to every fixed path. It is empty in a real pod.
	Root string
}

// Path relocates a fixed path.
func (p FS) Path(elem ...string) string { return filepath.Join(p.Root, filepath.Join(elem...)) }

// inRun calls use with the run directory.
func (p FS) inRun(use func(*os.Root) error) error {
	root, err := os.OpenRoot(p.Path(RunDir))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return use(root)
}

// Open opens a regular file below the run directory.
func (p FS) Open(name string) (file *os.File, err error) {
	err = p.inRun(func(root *os.Root) error {
		file, err = root.OpenFile(name, archive.OpenFlags, 0)
		return err
	})
	return Regular(file, err)
}

// Regular passes on the result of an open, unless it is of something that a read could block on.
func Regular(file *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file", file.Name()))
	}
	return file, nil
}

// ReadAll reads and closes a file of at most limit bytes.
func ReadAll(file *os.File, limit int64) ([]byte, error) {
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	}
	return data, err
}

// ReadTail reads the last n bytes of a file, and closes it.
func ReadTail(file *os.File, n int64) ([]byte, error) {
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-n), n))
}

func (p FS) read(name string, limit int64) ([]byte, error) {
	file, err := p.Open(name)
	if err != nil {
		return nil, err
	}
	return ReadAll(file, limit)
}

// Exists reports whether there is anything of this name below the run directory.
func (p FS) Exists(name string) bool {
	_, err := os.Lstat(p.Path(RunDir, name))
	return err == nil
}

// Write makes a file below the run directory appear whole or not at all.
func (p FS) Write(name string, mode fs.FileMode, fill func(*os.File) error) error {
	file, err := p.publish(name, mode, fill)
	if err != nil {
		return err
	}
	return file.Close()
}

// WriteBytes is Write for data in memory.
func (p FS) WriteBytes(name string, mode fs.FileMode, data []byte) error {
	return p.Write(name, mode, func(file *os.File) error { _, err := file.Write(data); return err })
}

func (p FS) publish(name string, mode fs.FileMode, fill func(*os.File) error) (file *os.File, err error) {
	err = p.inRun(func(root *os.Root) error {
		if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
			return err
		}
		temp := path.Join(path.Dir(name), ".tmp-"+rand.Text())
		if file, err = root.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode); err != nil {
			return err
		}
		if err = fill(file); err == nil {
			err = root.Rename(temp, name)
		}
		if err != nil {
			_ = file.Close()
			_ = root.Remove(temp)
		}
		return err
	})
	return file, err
}

// Remove deletes a file below the run directory.
func (p FS) Remove(name string) error {
	return p.inRun(func(root *os.Root) error { return root.Remove(name) })
}

// Mirror resolves one of main's paths among the mirrors of its mounts, as main itself would.
func (p FS) Mirror(file string) (string, error) {
	return securejoin.SecureJoin(p.Path(MirrorDir), file)
}

// OpenMirror opens one of main's paths through the mirrors of its mounts.
func (p FS) OpenMirror(file string) (*os.File, error) {
	resolved, err := p.Mirror(file)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(p.Path(MirrorDir))
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile("."+strings.TrimPrefix(resolved, root.Name()), archive.OpenFlags, 0)
}

// Secret reads a mounted secret's key.
func (p FS) Secret(name, key string) ([]byte, error) {
	if !filepath.IsLocal(name) || !filepath.IsLocal(key) || strings.Contains(name+key, "/") {
		return nil, fmt.Errorf("%q and %q are not a secret's name and key", name, key)
	}
	data, err := os.ReadFile(p.Path(SecretsDir, name, key))
	if err != nil {
		return nil, fmt.Errorf("read key %q of secret %q: %w", key, name, err)
	}
	return data, nil
}

// Scratch makes a private directory. A wait container that was patched in may have no writable /tmp.
func (p FS) Scratch() (string, error) {
	dir, err := os.MkdirTemp(p.Path("/tmp"), "meshwait-")
	if err != nil {
		return os.MkdirTemp(p.Path(RunDir), "scratch-")
	}
	return dir, nil
}

// WriteTermination sets the message that Kubernetes, and so the workflow's node, shows for this container.
func (p FS) WriteTermination(message string) {
	const kubeletKeeps = 4096
	if file, err := os.OpenFile(p.Path(TerminationLog), os.O_WRONLY|os.O_TRUNC, 0); err == nil {
		_, _ = file.WriteString(strings.ToValidUTF8(message[:min(len(message), kubeletKeeps)], ""))
		_ = file.Close()
	}
}
