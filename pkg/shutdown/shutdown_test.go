package shutdown_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/shutdown"
	"github.com/meshwait/meshwait/test/standin"
)

// sidecar meets each POST with the next fault, and quits at the last if quits is set.
func sidecar(t *testing.T, quits bool, replies ...standin.Fault) (mesh.Sidecar, *atomic.Int32) {
	var posts atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := int(posts.Add(1))
		if quits && n == len(replies) {
			_ = server.Listener.Close()
		}
		replies[n-1](w, r, nil)
	})
	server.Start()
	t.Cleanup(server.Close)
	return mesh.Sidecar{Name: "mine", Quit: server.URL + "/quit"}, &posts
}

func TestStop(t *testing.T) {
	ok := standin.Reply(http.StatusNoContent, "")
	for name, replies := range map[string][]standin.Fault{
		"at once":                     {ok},
		"gone before its reply":       {standin.Reset},
		"request lost, so sent again": {standin.Reset, ok},
		"server error, so sent again": {standin.Reply(http.StatusInternalServerError, ""), ok},
	} {
		t.Run(name, func(t *testing.T) {
			s, posts := sidecar(t, true, replies...)
			require.NoError(t, shutdown.Stopper{}.Stop(t.Context(), []mesh.Sidecar{s}))
			require.EqualValues(t, len(replies), posts.Load())
		})
	}
}

func TestRefusalIsNotRetried(t *testing.T) {
	s, posts := sidecar(t, false, standin.Reply(http.StatusUnauthorized, "invalid api token\n"))
	require.ErrorContains(t, shutdown.Stopper{}.Stop(t.Context(), []mesh.Sidecar{s}), `401 "invalid api token"`)
	require.EqualValues(t, 1, posts.Load())
}

func TestNativeSidecarGetsNoRequest(t *testing.T) {
	s, posts := sidecar(t, false)
	s.Native = true
	require.NoError(t, shutdown.Stopper{}.Stop(t.Context(), []mesh.Sidecar{s}))
	require.Zero(t, posts.Load())
}
