package emissary

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/meshwait/meshwait/internal/podfs"
)

// longestArgument is the kernel's limit on one argument.
const longestArgument = 128 << 10

// arguments appends those that the controller offloaded, and moves any that exec would refuse into files.
func (e *emissary) arguments(args []string) ([]string, error) {
	if e.argo.ArgsFile == "" {
		return args, nil
	}
	var offloaded []string
	data, err := os.ReadFile(e.argo.ArgsFile)
	if err == nil {
		err = json.Unmarshal(data, &offloaded)
	}
	if err != nil {
		return nil, fmt.Errorf("read the offloaded arguments: %w", err)
	}
	args = append(args, offloaded...)
	for i, arg := range args {
		if len(arg) >= longestArgument {
			path := e.fs.Path(fmt.Sprintf("/tmp/argo_arg_%d.txt", i))
			if err := os.WriteFile(path, []byte(arg), 0o644); err != nil {
				return nil, fmt.Errorf("move a long argument to a file: %w", err)
			}
			args[i] = "@" + path
		}
	}
	return args, nil
}

// capture copies the command's output to the files that wait reads, if it will read them.
func (e *emissary) capture() (closeLogs func(), err error) {
	if !e.argo.WantsResult && !e.template.ArchiveLocation.ArchiveLogs {
		return func() {}, nil
	}
	stdout, combined := &logFile{name: e.self.File(podfs.Stdout)}, &logFile{name: e.self.File(podfs.Combined)}
	if err := cmp.Or(stdout.open(e.fs), combined.open(e.fs)); err != nil {
		return nil, fmt.Errorf("capture the command's output: %w", err)
	}
	e.command.Stdout, e.command.Stderr = io.MultiWriter(stdout, combined), combined
	return func() {
		for _, log := range []*logFile{stdout, combined} {
			if err := cmp.Or(log.err, log.file.Close()); err != nil {
				e.faults.Add(log.name, fmt.Errorf("the output of %s was captured only in part: %w", e.self.Name, err))
			}
		}
	}, nil
}

// logFile stops at its first error and keeps it, so that the log is cut short and has no hole.
type logFile struct {
	name string
	mu   sync.Mutex
	file *os.File
	err  error
}

func (l *logFile) open(fs podfs.FS) (err error) {
	l.file, err = os.OpenFile(fs.Path(podfs.RunDir, l.name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	return err
}

func (l *logFile) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		_, l.err = l.file.Write(p)
	}
	return len(p), nil
}
