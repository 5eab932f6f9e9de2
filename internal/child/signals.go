package child

import (
	"os"
	"os/signal"
	"syscall"
)

// Catch passes every signal that is meant for the command to handle, one at a time.
func Catch(handle func(syscall.Signal)) {
	caught := make(chan os.Signal, 256)
	signal.Notify(caught)
	go func() {
		for s := range caught {
			// The kernel sends SIGCHLD about our children, and Go's scheduler uses SIGURG.
			if sig, ok := s.(syscall.Signal); ok && sig != syscall.SIGCHLD && sig != syscall.SIGURG {
				handle(sig)
			}
		}
	}()
}

// Stops reports whether a signal asks a container to stop.
func Stops(sig syscall.Signal) bool {
	return sig == syscall.SIGTERM || sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGKILL
}
