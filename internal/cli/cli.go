// Package cli is what meshwait's programs share at their edges: log flags, memory limits and exit codes.
package cli

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
)

// OwnError is the exit code for an error of the executor's own, which the controller tells from a command's.
const OwnError = 64

// version is stamped in by the linker.
var version string

// Version names this build.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "dev"
}

// Exit ends the process with Code. Cause, if there is one, is reported.
type Exit struct {
	Code  int
	Cause error
}

func (e Exit) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("exit code %d", e.Code)
	}
	return e.Cause.Error()
}

func (e Exit) Unwrap() error { return e.Cause }

// Conclude reports err, to the log and to announce, and returns the code to exit with.
func Conclude(err error, announce func(message string)) int {
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[Exit](err)
	if !ok {
		exit = Exit{OwnError, err}
	}
	if exit.Cause != nil {
		message := strings.ReplaceAll(exit.Cause.Error(), "\n", "; ")
		announce(message)
		logrus.Error(message)
	}
	return exit.Code
}

// Logging is the log flags that the controller passes to every command.
type Logging struct {
	Level, Format string
	Verbosity     int
}

// Bind declares the flags.
func (l *Logging) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&l.Level, "loglevel", "info", "trace, debug, info, warning or error")
	flags.StringVar(&l.Format, "log-format", "text", "text or json")
	flags.IntVar(&l.Verbosity, "gloglevel", 0, "verbosity of the Kubernetes client")
}

// Apply sets the process's logger up.
func (l Logging) Apply() error {
	const timestamp = "2006-01-02T15:04:05.000Z07:00"
	level, err := logrus.ParseLevel(l.Level)
	if err != nil {
		return fmt.Errorf("--loglevel: %q is not trace, debug, info, warning or error", l.Level)
	}
	logrus.SetLevel(level)
	switch strings.ToLower(l.Format) {
	case "json":
		logrus.SetFormatter(&logrus.JSONFormatter{TimestampFormat: timestamp})
	case "text":
		logrus.SetFormatter(&logrus.TextFormatter{TimestampFormat: timestamp, FullTimestamp: true, DisableColors: true})
	default:
		return fmt.Errorf("--log-format: %q is not text or json", l.Format)
	}
	return nil
}

// LimitMemory keeps the heap under most, and under half of the container's limit:
// the program's own pages and dirty file pages count against that too. It returns the limit that it set.
func LimitMemory(most int64) int64 {
	if container, err := memlimit.FromCgroup(); err == nil && container/2 < uint64(most) {
		most = max(int64(container/2), 16<<20)
	}
	debug.SetMemoryLimit(most)
	return most
}
