package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// glance bounds a look at a port that may belong to anyone, since every step pays for it.
const glance = 500 * time.Millisecond

// admin never uses HTTP_PROXY, and keeps no connection that would hold a draining proxy up.
var admin = &http.Transport{DisableKeepAlives: true, DisableCompression: true}

// Answer is a sidecar's reply.
type Answer struct {
	Status int
	Body   string
}

// OK reports a 2xx status.
func (a Answer) OK() bool { return a.Status/100 == 2 }

func (a Answer) String() string {
	if body := strings.TrimSpace(a.Body); body != "" {
		return fmt.Sprintf("%d %q", a.Status, body)
	}
	return fmt.Sprintf("%d %s", a.Status, http.StatusText(a.Status))
}

// Call sends one bodiless request to a sidecar and follows no redirect.
func Call(ctx context.Context, method, target string, header http.Header, timeout time.Duration) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return Answer{}, err
	}
	if header != nil {
		req.Header = header
	}
	res, err := admin.RoundTrip(req)
	if err != nil {
		return Answer{}, err
	}
	defer func() { _ = res.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(res.Body, 256)) // The status is the answer even if the body is cut.
	return Answer{res.StatusCode, string(body)}, nil
}

// Matches reports whether the port answers as the signature says, and not so on every path.
func (p Pod) Matches(ctx context.Context, s Signature) bool {
	fits := func(e Endpoint) (bool, error) {
		answer, err := Call(ctx, http.MethodGet, p.URL(e), nil, glance)
		return err == nil && slices.Contains(s.Answers, answer), err
	}
	if s.Port == 0 {
		return false
	}
	if fit, _ := fits(s.Endpoint); !fit {
		return false
	}
	control := s.Endpoint
	control.Path = "/meshwait-no-such-path"
	same, err := fits(control)
	return err == nil && !same
}

// Probe lists the proxies whose readiness ports answer now.
func (p Pod) Probe(ctx context.Context) []Sidecar {
	return p.probe(ctx, func(k Kind) Signature { return k.ReadyPort })
}

// ProbeQuitPorts finds a proxy that is too sick to answer for its readiness.
// Use it only where other evidence points to a proxy.
func (p Pod) ProbeQuitPorts(ctx context.Context) []Sidecar {
	return p.probe(ctx, func(k Kind) Signature { return k.QuitPort })
}

func (p Pod) probe(ctx context.Context, signature func(Kind) Signature) (found []Sidecar) {
	matches := make([]bool, len(Kinds))
	var looks sync.WaitGroup
	for i, k := range Kinds {
		if k.ReadyPort.Port != 0 {
			looks.Go(func() { matches[i] = p.Matches(ctx, signature(k)) })
		}
	}
	looks.Wait()
	for i, k := range Kinds {
		if matches[i] {
			found = append(found, p.Infer(k))
		}
	}
	return found
}

// Reach is the outcome of a dial.
type Reach int

// A redirect with no proxy behind it is Refused at once, so a slow dial says nothing about a mesh.
const (
	Unknown Reach = iota
	Connected
	Refused
)

// Dial connects to host:port and hangs up.
func Dial(ctx context.Context, address string) Reach {
	if address == "" {
		return Unknown
	}
	conn, err := (&net.Dialer{Timeout: glance}).DialContext(ctx, "tcp", address)
	switch {
	case err == nil:
		_ = conn.Close()
		return Connected
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	}
	return Unknown
}

// Listening reports whether the sidecar's readiness port accepts connections.
func (s Sidecar) Listening(ctx context.Context) bool {
	return Dial(ctx, Address(s.Ready)) == Connected || Dial(ctx, Address(s.AlsoReady)) == Connected
}

// Gone reports whether the sidecar's readiness port refuses them.
func (s Sidecar) Gone(ctx context.Context) bool {
	return Dial(ctx, Address(s.Ready)) == Refused && (s.AlsoReady == "" || Dial(ctx, Address(s.AlsoReady)) == Refused)
}

// Address is the host:port that a URL is served on, or empty if it names none.
func Address(target string) string {
	u, err := url.Parse(target)
	if err != nil || u.Hostname() == "" {
		return ""
	}
	port := u.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443", "ssh": "22", "git": "9418"}[u.Scheme]
	}
	if port == "" {
		return ""
	}
	return net.JoinHostPort(u.Hostname(), port)
}

// Cutoff returns the address whose refusal looks like a redirect with no proxy behind it, if any.
// A store that refuses while the API server connects is merely down.
func Cutoff(ctx context.Context, api, store string) string {
	switch Dial(ctx, api) {
	case Refused:
		return api
	case Unknown:
		if Dial(ctx, store) == Refused {
			return store
		}
	case Connected:
	}
	return ""
}
