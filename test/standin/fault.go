// Package standin is a stand-in for Istio's and Linkerd's proxies, written from their documented behaviour,
// and the faults that tests inject. It is not Envoy or linkerd2-proxy.
package standin

import (
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
)

// Fault does to one request what a sick network would. It is given the healthy handler.
type Fault func(w http.ResponseWriter, r *http.Request, healthy http.Handler)

// Inject applies the fault that choose returns, if any, to each request.
func Inject(healthy http.Handler, choose func(*http.Request) Fault) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := choose(r); fault != nil {
			fault(w, r, healthy)
			return
		}
		healthy.ServeHTTP(w, r)
	})
}

// Reply answers in the server's place. Headers come in pairs.
func Reply(status int, body string, headers ...string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Unavailable is Envoy's plain-text 503.
var Unavailable = Reply(http.StatusServiceUnavailable,
	"upstream connect error or disconnect/reset before headers. reset reason: connection failure", "Content-Type", "text/plain")

// Reset drops the connection before the server hears of the request.
func Reset(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		abort(conn)
	}
}

// Stall reads the request and says nothing until the client gives up.
func Stall(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// LoseReply lets the server act, and then drops the connection.
func LoseReply(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
	healthy.ServeHTTP(httptest.NewRecorder(), r)
	Reset(w, r, nil)
}

// Truncate sends the first half of the server's reply, or loses one that has no body.
func Truncate(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
	reply := httptest.NewRecorder()
	healthy.ServeHTTP(reply, r)
	if body := reply.Body.Bytes(); len(body) > 0 {
		maps.Copy(w.Header(), reply.Header())
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.WriteHeader(reply.Code)
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
	}
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_ = conn.Close()
	}
}

// abort closes with a reset.
func abort(conn net.Conn) {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		abort(wrapper.NetConn())
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
