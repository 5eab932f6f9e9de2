package standin

import (
	"bufio"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"
)

// Carry forwards each connection of l to where target says that it was going.
// Like the real proxies it parses plain HTTP, and relays anything else as bytes.
func (p *Proxy) Carry(l net.Listener, target func(*net.TCPConn) (string, error)) {
	p.mu.Lock()
	p.prepare()
	p.listeners = append(p.listeners, l)
	p.mu.Unlock()
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go p.carry(conn.(*net.TCPConn), target)
		}
	}()
}

// Forward carries the connections to one address to another, and returns where it listens.
func (p *Proxy) Forward(from, to string) (string, error) {
	l, err := net.Listen("tcp", from)
	if err != nil {
		return "", err
	}
	p.Carry(l, func(*net.TCPConn) (string, error) { return to, nil })
	return l.Addr().String(), nil
}

func (p *Proxy) carry(tcp *net.TCPConn, target func(*net.TCPConn) (string, error)) {
	p.mu.Lock()
	p.conns[tcp] = true
	p.mu.Unlock()
	defer func() {
		_ = tcp.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, tcp)
	}()
	conn := &meteredConn{Conn: tcp, in: bufio.NewReader(tcp), proxy: p, closed: make(chan struct{})}
	address, err := target(tcp)
	if err != nil {
		return
	}
	first, err := conn.in.Peek(1)
	if err != nil {
		return
	}
	if conn.plain = first[0] >= 'A' && first[0] <= 'Z'; conn.plain {
		p.serveHTTP(conn, address)
	} else {
		p.relay(conn, address)
	}
}

func (p *Proxy) relay(conn *meteredConn, address string) {
	p.relayed.Add(1)
	defer p.relayed.Add(-1)
	server, err := net.Dial("tcp", address)
	if err != nil {
		abort(conn)
		return
	}
	go func() {
		_, _ = io.Copy(server, conn)
		_ = server.Close()
	}()
	_, _ = io.Copy(conn, server)
}

func (p *Proxy) serveHTTP(conn *meteredConn, address string) {
	transport := &http.Transport{DisableCompression: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}}
	defer transport.CloseIdleConnections()
	failed := Unavailable
	if p.Flavour == Linkerd {
		failed = Reply(http.StatusBadGateway, "", "l5d-proxy-error", "connection refused")
	}
	var handler http.Handler = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery, r.Out.Trailer = "http", address, r.In.URL.RawQuery, nil
		},
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) { failed(w, r, nil) },
	}
	if p.Fault != nil {
		handler = Inject(handler, p.Fault)
	}
	_ = (&http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}).Serve(&oneConn{conn: conn})
}

// oneConn is a listener that yields one connection, and ends when that is closed.
type oneConn struct {
	conn  *meteredConn
	taken bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if !l.taken {
		l.taken = true
		return l.conn, nil
	}
	<-l.conn.closed
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }

// meteredConn is the client's connection, under the proxy's cap and its connection-level faults.
type meteredConn struct {
	net.Conn
	in     *bufio.Reader
	proxy  *Proxy
	plain  bool
	bytes  atomic.Int64
	once   sync.Once
	closed chan struct{}
}

func (c *meteredConn) NetConn() net.Conn { return c.Conn }

func (c *meteredConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func (c *meteredConn) Read(b []byte) (int, error) {
	n, err := c.in.Read(b)
	if n > 0 && !c.pass(n) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *meteredConn) Write(b []byte) (int, error) {
	if !c.pass(len(b)) {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}

func (c *meteredConn) pass(n int) bool {
	p := c.proxy
	switch total := c.bytes.Add(int64(n)); {
	case c.plain && p.CutAfter > 0 && total > p.CutAfter:
		p.Event(EventCut)
	case !c.plain && p.Down != nil && p.Down():
		p.Event(EventConnReset)
	default:
		if c.plain {
			p.Carried.Add(int64(n))
		}
		p.pace.wait(n, p.Rate)
		return true
	}
	abort(c)
	return false
}

type pacer struct {
	mu   sync.Mutex
	free time.Time
}

func (p *pacer) wait(n, rate int) {
	if rate == 0 {
		return
	}
	p.mu.Lock()
	if earliest := time.Now().Add(-20 * time.Millisecond); p.free.Before(earliest) {
		p.free = earliest
	}
	p.free = p.free.Add(time.Duration(n) * time.Second / time.Duration(rate))
	until := p.free
	p.mu.Unlock()
	time.Sleep(time.Until(until))
}
