package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/meshwait/meshwait/pkg/mesh"
)

func newTransport(cfg Config, connections int) (*http.Transport, error) {
	stall := cmp.Or(cfg.Stall, time.Minute)
	dialer := net.Dialer{Timeout: min(stall, 10*time.Second)}
	// HTTP/1.1 only: each part gets a connection, and a stall is seen on that connection alone.
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return stallConn{conn, stall}, nil
		},
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: connections,
		IdleConnTimeout:     stall / 2,
		DisableCompression:  true,
		WriteBufferSize:     32 << 10,
	}
	if len(cfg.CA) > 0 && !cfg.Insecure {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(cfg.CA) {
			return nil, errors.New("the CA secret holds no PEM certificate")
		}
	}
	return transport, nil
}

// stallConn times out on a lack of progress in both directions, however long the request is.
type stallConn struct {
	net.Conn
	stall time.Duration
}

func (c stallConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.stall))
	return c.Conn.Read(p)
}

func (c stallConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.stall))
	return c.Conn.Write(p)
}

// replyFilter keeps a proxy's 403 or 404 from passing for the store's answer.
type replyFilter struct {
	next http.RoundTripper
	cfg  Config
}

func (f replyFilter) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := f.next.RoundTrip(req)
	if f.cfg.Trace != nil {
		outcome := fmt.Sprint(err)
		if err == nil {
			outcome = res.Status
		}
		f.cfg.Trace(fmt.Sprintf("%s %s%s: %s", req.Method, req.URL.Host, req.URL.EscapedPath(), outcome))
	}
	if err != nil || res.StatusCode < http.StatusBadRequest {
		return res, err
	}
	body, err := io.ReadAll(io.LimitReader(res.Body, 64<<10))
	_ = res.Body.Close()
	if err != nil {
		return nil, err
	}
	if bytes.Contains(body, []byte("<Error")) || res.Header.Get("x-amz-request-id") != "" {
		res.Body = io.NopCloser(bytes.NewReader(body))
		return res, nil
	}
	return nil, mesh.NewReplyError(res, body)
}
