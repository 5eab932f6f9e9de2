package executor

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/require"
)

func TestParseProgress_W8(t *testing.T) {
	for text, want := range map[string]wfv1.Progress{
		"1/2": "1/2", "0/5\n5/5\n\n": "5/5", "3 / 4\r\n": "3/4", "3/2": "", "0/0": "", "-1/2": "", "half": "", "": "", "1/2/3": "",
	} {
		got, ok := parseProgress([]byte(text))
		require.Equal(t, want != "", ok, text)
		if ok {
			require.Equal(t, want, got)
		}
	}
}

func FuzzParseProgress(f *testing.F) {
	f.Add([]byte("1/2\n3/4"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if progress, ok := parseProgress(data); ok {
			require.True(t, progress.IsValid())
		}
	})
}

func TestShutdownFor(t *testing.T) {
	var packed bytes.Buffer
	zw := gzip.NewWriter(&packed)
	_, _ = fmt.Fprint(zw, `{"node":{"phase":"Failed"}}`)
	require.NoError(t, zw.Close())
	stop := func(status string) []byte {
		return []byte(`{"metadata":{"uid":"u"},"spec":{"shutdown":"Stop"},"status":` + status + `}`)
	}
	compressed := stop(`{"compressedNodes":"` + base64.StdEncoding.EncodeToString(packed.Bytes()) + `"}`)

	strategy, err := shutdownFor(compressed, "u", "node")
	require.NoError(t, err)
	require.Equal(t, wfv1.ShutdownStrategyStop, strategy)

	strategy, err = shutdownFor(compressed, "an older workflow of the same name", "node")
	require.NoError(t, err)
	require.Empty(t, strategy)

	strategy, err = shutdownFor(stop(`{"offloadNodeStatusVersion":"1"}`), "u", "node")
	require.ErrorContains(t, err, "offloaded")
	require.Empty(t, strategy)
}
