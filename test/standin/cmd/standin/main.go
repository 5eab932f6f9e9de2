//go:build linux

// Command standin is the stand-in proxy as a container, behind a real redirect.
//
//	standin proxy JSON      run as standin.Mesh describes
//	standin ready FLAVOUR   exit 0 if the proxy is ready
//	standin sidecar NAME    be one of the other sidecars
//	standin impostor PORTS  be a user's server on these ports, until SIGTERM
//	standin plugin          be an executor plugin that checks its token
//	standin ANYTHING        do nothing
package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshwait/meshwait/test/standin"
)

func main() {
	switch os.Args[1] {
	case "proxy":
		var m standin.Mesh
		check(json.Unmarshal([]byte(os.Args[2]), &m))
		run(m)
	case "sidecar":
		s, err := standin.StartSidecar(os.Args[2], "127.0.0.1", "", event)
		check(err)
		time.Sleep(time.Second)
		s.Ready.Store(true)
		<-s.Done
	case "impostor":
		impostor(strings.Fields(os.Args[2]))
	case "plugin":
		check(http.ListenAndServe("127.0.0.1:4355", http.HandlerFunc(plugin)))
	case "ready":
		res, err := http.Get(map[string]string{
			standin.Istio: "http://127.0.0.1:15021/healthz/ready", standin.Linkerd: "http://127.0.0.1:4191/ready",
		}[os.Args[2]])
		check(err)
		check(res.Body.Close())
		if res.StatusCode != http.StatusOK {
			log.Fatal(res.Status)
		}
	}
}

func impostor(ports []string) {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	for _, port := range ports {
		go func() {
			check(http.ListenAndServe("127.0.0.1:"+port, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { event(r.Method + " " + r.URL.Path) })))
		}()
	}
	<-terminated
}

func plugin(w http.ResponseWriter, r *http.Request) {
	if token, err := os.ReadFile("/var/run/argo/token"); err != nil || r.Header.Get("Authorization") != "Bearer "+string(token) {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	_, _ = fmt.Fprint(w, `{"node":{"phase":"Succeeded","message":"from the plugin"}}`)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func event(what string) { fmt.Println(time.Now().UTC().Format(time.RFC3339Nano), what) }

func run(m standin.Mesh) {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	pause := func(d time.Duration) {
		select {
		case <-time.After(d):
		case <-terminated:
			event(standin.EventSignalled)
			os.Exit(0)
		}
	}
	readyAt := time.Now().Add(m.Delay)
	firstRequest := sync.OnceValue(time.Now)
	proxy := &standin.Proxy{
		Flavour: m.Flavour, Host: "127.0.0.1", ShutdownOn: m.ShutdownOn, Drain: 5 * time.Second, Rate: m.Rate, CutAfter: m.CutAfter,
		Event: event,
		Down:  func() bool { return time.Since(readyAt) < m.Resets },
		Fault: func(*http.Request) standin.Fault {
			switch {
			case time.Since(firstRequest()) < m.Unavailable:
				event("503")
				return standin.Unavailable
			case rand.Float64() < m.Flaky:
				event("flaky")
				return []standin.Fault{standin.Unavailable, standin.Reset, standin.LoseReply, standin.Truncate}[rand.IntN(4)]
			}
			return nil
		},
	}
	pause(m.Delay - time.Second)
	check(proxy.Listen())
	pause(time.Until(readyAt))
	if !m.NeverReady {
		_, _, port := m.Identity()
		outbound, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", port))
		check(err)
		proxy.Carry(outbound, originalDestination)
		proxy.TurnReady()
	}
	select {
	case <-terminated:
		proxy.Terminate()
		<-proxy.Done()
	case <-proxy.Done():
	}
	event(fmt.Sprint("carried ", proxy.Carried.Load()))
}

func originalDestination(conn *net.TCPConn) (address string, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return "", err
	}
	_ = raw.Control(func(fd uintptr) {
		var option *unix.IPv6Mreq // The only getter whose buffer fits a sockaddr_in.
		if option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
			address = netip.AddrPortFrom(netip.AddrFrom4([4]byte(option.Multiaddr[4:8])), binary.BigEndian.Uint16(option.Multiaddr[2:4])).String()
		}
	})
	return address, err
}
