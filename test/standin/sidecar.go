package standin

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
)

// reply is one answer of a stand-in sidecar.
type reply struct {
	status int
	body   string
}

// contract is a sidecar's documented behaviour. It is kept apart from package mesh, so that a typo there fails a test.
type contract struct {
	readyPort       int
	readyPath       string
	ready, notReady reply
	quitPort        int
	quitPath        string
	quit            reply
}

var (
	envoy     = contract{9901, "/ready", reply{200, "LIVE\n"}, reply{503, "PRE_INITIALIZING\n"}, 9901, "/quitquitquit", reply{200, "OK\n"}}
	contracts = map[string]contract{
		"envoy":           envoy,
		"kuma":            envoy,
		"kuma-2.14":       {readyPort: 9902, readyPath: "/ready", ready: reply{200, ""}, notReady: reply{503, ""}},
		"consul":          {19000, "/ready", envoy.ready, envoy.notReady, 20600, "/graceful_shutdown", reply{200, ""}},
		"dapr":            {3500, "/v1.0/healthz/outbound", reply{204, ""}, reply{500, ""}, 3500, "/v1.0/shutdown", reply{204, ""}},
		"cloud-sql-proxy": {9090, "/startup", reply{200, "ok"}, reply{503, "error"}, 9091, "/quitquitquit", reply{200, ""}},
		"vault":           {quitPort: 8200, quitPath: "/agent/v1/quit", quit: reply{200, ""}},
		"custom":          {7001, "/up", reply{200, "yes"}, reply{503, "no"}, 7002, "/bye", reply{202, ""}},
	}
)

// Sidecar is a stand-in for one of the sidecars that carry no traffic here.
type Sidecar struct {
	// Ready turns its health endpoint green.
	Ready atomic.Bool
	// Done is closed when it has exited.
	Done      chan struct{}
	listeners []net.Listener
	once      sync.Once
}

// StartSidecar listens as the named sidecar does. With a token, a quit needs Dapr's header.
func StartSidecar(name, host, token string, event func(string)) (*Sidecar, error) {
	c, s := contracts[name], &Sidecar{Done: make(chan struct{})}
	ports := map[int]*http.ServeMux{c.readyPort: http.NewServeMux(), c.quitPort: http.NewServeMux()}
	answer := func(w http.ResponseWriter, r reply) {
		w.WriteHeader(r.status)
		_, _ = fmt.Fprint(w, r.body)
		_ = http.NewResponseController(w).Flush()
	}
	if c.readyPort != 0 {
		ports[c.readyPort].HandleFunc("GET "+c.readyPath, func(w http.ResponseWriter, _ *http.Request) {
			answer(w, map[bool]reply{true: c.ready, false: c.notReady}[s.Ready.Load()])
		})
	}
	if c.quitPort != 0 {
		ports[c.quitPort].HandleFunc("POST "+c.quitPath, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("dapr-api-token") != token {
				answer(w, reply{http.StatusUnauthorized, "invalid api token\n"})
				return
			}
			event(EventQuit)
			answer(w, c.quit)
			s.Exit()
		})
	}
	delete(ports, 0)
	for port, mux := range ports {
		l, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			return nil, err
		}
		s.listeners = append(s.listeners, l)
		defer func() { go func() { _ = http.Serve(l, mux) }() }()
	}
	return s, nil
}

// Exit closes the sidecar's ports.
func (s *Sidecar) Exit() {
	s.once.Do(func() {
		for _, l := range s.listeners {
			_ = l.Close()
		}
		close(s.Done)
	})
}
