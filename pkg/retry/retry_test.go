package retry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/url"
	"regexp"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/retry"
)

var refused = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}

func TestClassify(t *testing.T) {
	request := func(err error) error { return &url.Error{Op: "Put", Err: err} }
	for want, errs := range map[retry.Class][]error{
		retry.Transient: {
			refused, request(refused), io.ErrUnexpectedEOF, request(errors.New("http: server closed idle connection")),
			request(&mesh.ReplyError{Status: 503}), &mesh.ReplyError{Status: 429}, &mesh.ReplyError{Status: 507},
			&net.OpError{Op: "dial", Err: &net.DNSError{IsTimeout: true}},
		},
		retry.Brief: {request(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}})},
		retry.Rejected: {
			errors.New("anything else"), request(&mesh.ReplyError{Status: 403}), &mesh.ReplyError{Status: 501},
			request(&tls.CertificateVerificationError{Err: io.EOF}), request(tls.RecordHeaderError{}),
			request(&fs.PathError{Err: syscall.EIO}), &url.Error{Op: "parse", Err: errors.New("bad")},
			request(&net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}),
		},
	} {
		for _, err := range errs {
			require.Equal(t, want, retry.Classify(err), "%v", err)
		}
	}
}

func TestBudget(t *testing.T) {
	for name, c := range map[string]struct {
		policy retry.Policy
		err    error
		lasts  time.Duration
	}{
		"default":   {retry.Policy{}, refused, 5 * time.Minute},
		"set":       {retry.Policy{Budget: time.Minute}, refused, time.Minute},
		"brief":     {retry.Policy{}, retry.Mark(refused, retry.Brief), 10 * time.Second},
		"rejected":  {retry.Policy{}, errors.New("denied"), 0},
		"pattern":   {retry.Policy{Also: regexp.MustCompile("den")}, errors.New("denied"), 5 * time.Minute},
		"permanent": {retry.Policy{Also: regexp.MustCompile("")}, retry.Mark(refused, retry.Permanent), 0},
		"hopeless":  {retry.Policy{Hopeless: func(error) error { return errors.New("gone") }}, refused, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				// The outer call must not multiply the inner one's budget.
				err := c.policy.Do(t.Context(), "outer", func() error {
					return c.policy.Do(t.Context(), "upload", func() error { return c.err })
				})
				require.ErrorIs(t, err, c.err)
				require.ErrorContains(t, err, "upload")
				require.Equal(t, c.lasts, time.Since(start))
			})
		})
	}
}

func TestOnlyTimeWithoutProgressCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := 0
		require.NoError(t, retry.Policy{}.Do(t.Context(), "download", func() error {
			if tries++; tries == 5 {
				return nil
			}
			time.Sleep(time.Hour)
			return retry.Progressed(refused)
		}))
	})
}

func TestDelaysAreJitteredAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays := map[time.Duration]bool{}
		_ = retry.Policy{Notify: func(_ string, _ error, delay time.Duration) {
			require.LessOrEqual(t, delay, 6*time.Second)
			delays[delay] = true
		}}.Do(t.Context(), "call", func() error { return refused })
		require.Greater(t, len(delays), 50)
	})
}

func TestCancelKeepsTheLastCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := retry.Policy{}.Do(ctx, "call", func() error { return refused })
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}
