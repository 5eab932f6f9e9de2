package bridge

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRedact(t *testing.T) {
	require.Equal(t, `Get "https://***@host/a?***": EOF; ssh://***@host/repo; why? a@b`,
		Redact(`Get "https://user:p@ss@host/a?sig=1&x=2": EOF; ssh://token@host/repo; why? a@b`))
}

func TestMalformedRetrySettingsNeverReachTheLibrary_X4(t *testing.T) {
	t.Setenv("EXECUTOR_RETRY_BACKOFF_DURATION", "soon")
	t.Setenv("RETRY_BACKOFF_STEPS", "many")
	t.Setenv("AWS_REGION", "kept")
	require.NotContains(t, environment(), "EXECUTOR_RETRY_BACKOFF_DURATION=soon")
	require.NotContains(t, environment(), "RETRY_BACKOFF_STEPS=many")
	require.Contains(t, environment(), "AWS_REGION=kept")
}
