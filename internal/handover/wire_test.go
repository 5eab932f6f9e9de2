package handover

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzReplies plays a main container that says anything. No reply may pass for a file, or for an archive with bytes in it.
func FuzzReplies(f *testing.F) {
	frame := func(body string) string { return string([]byte{0, 0, 0, byte(len(body))}) + body }
	f.Add(frame(`{"Kind":"file"}`))
	f.Add(frame(`{"Kind":"files"}`) + frame(`{"Name":"YQ=="}`))
	f.Add(frame(`{"Kind":"archive","Bound":-1}`) + frame(`{}`) + frame(`{"Size":5}`))
	f.Add("\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, replies string) {
		ours, theirs := socketPair(t)
		go func() {
			_, _ = io.WriteString(theirs, replies)
			_ = theirs.CloseWrite()
			_, _ = io.Copy(io.Discard, theirs)
		}()
		content, err := conn{ours}.open(0)
		require.Nil(t, content.File)
		if err != nil {
			return
		}
		if content.Pack != nil {
			require.GreaterOrEqual(t, content.Bound, int64(0))
			_ = content.Pack(nil) // Any write would panic.
			return
		}
		_ = content.Files(func(name string, _ *os.File) error {
			t.Errorf("got %q, though no file was sent", name)
			return nil
		})
	})
}

func socketPair(t *testing.T) (a, b *net.UnixConn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	wrap := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "")
		defer func() { _ = file.Close() }()
		c, err := net.FileConn(file)
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c.(*net.UnixConn)
	}
	return wrap(fds[0]), wrap(fds[1])
}
