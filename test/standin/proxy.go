package standin

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Flavours.
const (
	Istio   = "istio"
	Linkerd = "linkerd"
)

// Events that a proxy tells of, besides its faults.
const (
	EventReady      = "ready"
	EventQuit       = "quit"
	EventQuitDenied = "quit-denied"
	EventSignalled  = "signalled"
	EventExit       = "exit"
	EventCut        = "cut"
	EventConnReset  = "connection-reset"
)

// Proxy is one pod's proxy. Set its fields before Listen.
type Proxy struct {
	Flavour string
	// Host is the pod's loopback address.
	Host string
	// QuitPort moves Istio's status port or Linkerd's admin port.
	QuitPort string
	// ShutdownOn is Linkerd's switch for its endpoint. Deaf makes either flavour accept a quit and stay.
	ShutdownOn, Deaf bool
	// Drain is how long Istio goes on carrying traffic after SIGTERM.
	Drain time.Duration
	// Rate caps the bytes per second of all connections together.
	Rate int
	// CutAfter resets a plain-text connection once it has carried this many bytes.
	CutAfter int64
	// Fault chooses what happens to a plain-text request, and Down whether an encrypted connection is reset.
	Fault func(*http.Request) Fault
	Down  func() bool
	Event func(what string)

	// Carried counts the plain-text bytes in both directions.
	Carried atomic.Int64

	ready, draining atomic.Bool
	relayed         atomic.Int64
	done            chan struct{}
	exitOnce        sync.Once
	pace            pacer

	mu        sync.Mutex
	quitPort  net.Listener
	listeners []net.Listener
	conns     map[net.Conn]bool
}

// Listen opens the admin ports. The proxy is not ready yet.
func (p *Proxy) Listen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prepare()
	ports := map[string]http.Handler{cmp.Or(p.QuitPort, "4191"): p.linkerdAdmin()}
	if p.Flavour == Istio {
		ports = map[string]http.Handler{"15021": p.istioHealth(http.NewServeMux()), cmp.Or(p.QuitPort, "15020"): p.istioAgent()}
	}
	for port, handler := range ports {
		l, err := net.Listen("tcp", net.JoinHostPort(p.Host, port))
		if err != nil {
			return err
		}
		if p.listeners = append(p.listeners, l); port != "15021" {
			p.quitPort = l
		}
		go func() { _ = http.Serve(l, handler) }()
	}
	return nil
}

func (p *Proxy) prepare() {
	if p.done == nil {
		p.done, p.conns = make(chan struct{}), map[net.Conn]bool{}
	}
}

// TurnReady makes the health endpoint say so.
func (p *Proxy) TurnReady() {
	p.Event(EventReady)
	p.ready.Store(true)
}

func (p *Proxy) istioHealth(mux *http.ServeMux) *http.ServeMux {
	mux.HandleFunc("/healthz/ready", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ready.Load() || p.draining.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (p *Proxy) istioAgent() http.Handler {
	mux := p.istioHealth(http.NewServeMux())
	mux.HandleFunc("POST /quitquitquit", func(w http.ResponseWriter, _ *http.Request) { p.quit(w, "OK", p.Exit) })
	return mux
}

func (p *Proxy) linkerdAdmin() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/ready", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ready.Load() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.HandleFunc("/env.json", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"LINKERD2_PROXY_SHUTDOWN_ENDPOINT_ENABLED":"%t"}`, p.ShutdownOn)
	})
	mux.HandleFunc("POST /shutdown", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ShutdownOn {
			p.Event(EventQuitDenied)
			http.Error(w, "shutdown endpoint is not enabled", http.StatusNotFound)
			return
		}
		p.quit(w, "shutdown\n", p.linger)
	})
	return mux
}

func (p *Proxy) quit(w http.ResponseWriter, body string, leave func()) {
	p.Event(EventQuit)
	_, _ = fmt.Fprint(w, body)
	_ = http.NewResponseController(w).Flush()
	if !p.Deaf {
		go leave()
	}
}

// Terminate is SIGTERM.
func (p *Proxy) Terminate() {
	if p.draining.Swap(true) {
		return
	}
	p.Event(EventSignalled)
	if p.Flavour == Linkerd {
		go p.linger()
		return
	}
	_ = p.quitPort.Close()
	time.AfterFunc(p.Drain, p.Exit)
}

// linger is Linkerd's way out: no new connections, and even an idle relayed one holds the process.
func (p *Proxy) linger() {
	p.closeListeners()
	for end := time.Now().Add(2 * time.Minute); p.relayed.Load() > 0 && time.Now().Before(end); {
		time.Sleep(10 * time.Millisecond)
	}
	p.Exit()
}

func (p *Proxy) closeListeners() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

// Exit ends the proxy at once, and every connection with it.
func (p *Proxy) Exit() {
	p.exitOnce.Do(func() {
		p.closeListeners()
		p.mu.Lock()
		for conn := range p.conns {
			abort(conn)
		}
		p.mu.Unlock()
		p.Event(EventExit)
		close(p.done)
	})
}

// Done is closed when the proxy has exited.
func (p *Proxy) Done() <-chan struct{} { return p.done }
