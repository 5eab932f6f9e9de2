package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/retry"
)

// The API server gives up on a request after a minute, so the first tries are cut sooner and later ones outlast it.
const (
	firstTimeout = 10 * time.Second
	lastTimeout  = 80 * time.Second
)

var (
	errNoReply = retry.Mark(errors.New("no reply in time"), retry.Transient)
	quota      = regexp.MustCompile(`exceeded quota|Operation cannot be fulfilled on resourcequota`)
	// A broken extension API answers its discovery path with 503 for good, and kubectl just goes on without it.
	discovery = regexp.MustCompile(`^/(apis/[^/]+/[^/]+|openapi/.*)$`)
)

// Transport retries each request that is safe to send twice. The caller must make its creates so, as Once does.
type Transport struct {
	Next   http.RoundTripper
	Policy retry.Policy
}

// WrappedRoundTripper lets client-go reach the connections.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// RoundTrip returns a reply that is not worth another try, or an error.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	res, _, err := t.send(req)
	return res, err
}

// send also reports whether a failed try may have taken effect.
func (t Transport) send(req *http.Request) (res *http.Response, doubt bool, err error) {
	body, err := readBody(req)
	if err != nil {
		return nil, false, err
	}
	timeout := firstTimeout
	err = t.Policy.Do(req.Context(), req.Method+" "+req.URL.Path, func() error {
		var sent atomic.Bool
		ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
		var err error
		if res, err = t.try(withBody(ctx, req, body), timeout); err == nil { //nolint:bodyclose // The caller gets it.
			return nil
		}
		if errors.Is(err, errNoReply) {
			timeout = min(2*timeout, lastTimeout)
		}
		if reply, ok := errors.AsType[*mesh.ReplyError](err); !sent.Load() || (ok && reply.Status < http.StatusInternalServerError) {
			return err
		}
		if doubt = true; req.Header.Get("Content-Type") == string(types.JSONPatchType) {
			return retry.Mark(fmt.Errorf("the JSON patch may have been applied, so it is not sent again: %w", err), retry.Permanent)
		}
		return err
	})
	return res, doubt, err
}

func (t Transport) try(req *http.Request, timeout time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(timeout, func() { cancel(errNoReply) })
	defer timer.Stop()
	res, err := t.Next.RoundTrip(req.WithContext(ctx))
	if err == nil && res.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
		res.Body = watchBody{res.Body, cancel}
		return res, nil
	}
	defer cancel(nil)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(res.Body)
		_ = res.Body.Close()
	}
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, retry.Network(err)
	}
	if err := judge(req, res, body); err != nil {
		return nil, err
	}
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, nil
}

// judge returns an error for a reply that is worth another try.
func judge(req *http.Request, res *http.Response, body []byte) error {
	if res.StatusCode < http.StatusBadRequest {
		return nil
	}
	var status struct{ Message string }
	if json.Unmarshal(body, &status) == nil && status.Message != "" {
		body = []byte(status.Message)
	}
	transient := retry.ClassifyStatus(res.StatusCode) == retry.Transient || quota.Match(body)
	if !transient || (discovery.MatchString(req.URL.Path) && res.StatusCode == http.StatusServiceUnavailable) {
		return nil
	}
	return retry.Mark(mesh.NewReplyError(res, body), retry.Transient)
}

type watchBody struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b watchBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

func readBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	defer func() { _ = req.Body.Close() }()
	return io.ReadAll(req.Body)
}

func withBody(ctx context.Context, req *http.Request, body []byte) *http.Request {
	req = req.Clone(ctx)
	req.Body, req.GetBody, req.ContentLength = nil, nil, int64(len(body))
	if len(body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	return req
}

func isJSON(req *http.Request) bool {
	return strings.HasPrefix(req.Header.Get("Content-Type"), "application/json")
}
