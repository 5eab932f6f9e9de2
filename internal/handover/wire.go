// Package handover passes main's outputs from the emissary to wait, with no copy on disk.
//
// Each output has a connection of its own to a Unix socket. Wait asks for it by index and gets an open file,
// or pulls a directory's files one by one, or gets a pipe that carries the archive.
package handover

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/meshwait/meshwait/pkg/artifacts/archive"
)

// ErrGone reports that the emissary no longer answers. What it could, it has staged.
var ErrGone = errors.New("the main container is gone")

const maxMessage = 1 << 20

type kind string

const (
	kindFile    kind = "file"
	kindArchive kind = "archive"
	kindFiles   kind = "files"
)

// message is every request and reply. An open file may travel with it.
type message struct {
	Index int   `json:",omitempty"`
	Kind  kind  `json:",omitempty"`
	Bound int64 `json:",omitempty"`
	Dir   bool  `json:",omitempty"`
	// Name is bytes because JSON would mangle a name that is not UTF-8.
	Name []byte `json:",omitempty"`
	// Size is the length of a finished archive.
	Size             int64  `json:",omitempty"`
	Error            string `json:",omitempty"`
	Missing, Changed bool   `json:",omitempty"`
}

func failure(err error) message {
	return message{Error: err.Error(), Missing: errors.Is(err, fs.ErrNotExist), Changed: errors.Is(err, archive.ErrChanged)}
}

type remoteError struct{ message }

func (e remoteError) Error() string { return e.message.Error }

func (e remoteError) Is(target error) bool {
	return (e.Missing && target == fs.ErrNotExist) || (e.Changed && target == archive.ErrChanged)
}

type conn struct{ *net.UnixConn }

func (c conn) send(m message, file *os.File) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	frame := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	n, _, err := c.WriteMsgUnix(frame, rights, nil)
	if err == nil && n < len(frame) {
		_, err = c.Write(frame[n:])
	}
	if err != nil {
		return ErrGone
	}
	return nil
}

// receive turns a reply that tells of a failure into that error.
func (c conn) receive() (m message, file *os.File, err error) {
	var head [4]byte
	oob := make([]byte, syscall.CmsgSpace(4))
	n, oobn, _, _, err := c.ReadMsgUnix(head[:], oob)
	if err != nil || n == 0 {
		return m, nil, ErrGone
	}
	file = receivedFile(oob[:oobn])
	if m, err = c.readMessage(head, n); err == nil && m.Error != "" {
		err = remoteError{m}
	}
	if err != nil && file != nil {
		_ = file.Close()
		file = nil
	}
	return m, file, err
}

func (c conn) readMessage(head [4]byte, have int) (m message, err error) {
	if _, err := io.ReadFull(c, head[have:]); err != nil {
		return m, ErrGone
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > maxMessage {
		return m, fmt.Errorf("a message of %d bytes from the other container", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c, body); err != nil {
		return m, ErrGone
	}
	return m, json.Unmarshal(body, &m)
}

func receivedFile(oob []byte) (file *os.File) {
	controls, _ := syscall.ParseSocketControlMessage(oob)
	for _, control := range controls {
		fds, _ := syscall.ParseUnixRights(&control)
		for _, fd := range fds {
			if file == nil {
				file = os.NewFile(uintptr(fd), "output")
			} else {
				_ = syscall.Close(fd)
			}
		}
	}
	return file
}

// withAddress gets around the short limit on a socket's path, which a relocated pod can pass.
func withAddress(path string, use func(*net.UnixAddr) error) error {
	const longest = 100
	if len(path) > longest {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}
