package mesh

import (
	"encoding/json"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Sidecar is one running sidecar of a pod.
type Sidecar struct {
	// Name is the name of its Kind, or the one that the user gave it.
	Name string `json:"name"`
	// Container is empty where it is not known.
	Container string `json:"container,omitempty"`
	// Ready and Quit are URLs. Either may be empty.
	Ready string `json:"ready,omitempty"`
	Quit  string `json:"quit,omitempty"`
	// AlsoReady is a second URL whose 2xx is as good as Ready's.
	AlsoReady string `json:"alsoReady,omitempty"`
	Mesh      bool   `json:"mesh,omitempty"`
	// Native sidecars are stopped by Kubernetes, and restarted if they quit.
	Native bool `json:"native,omitempty"`
	// Inferred is set where no user named the sidecar, so its quit port may be somebody else's.
	Inferred bool `json:"inferred,omitempty"`
}

// String is the name to use in messages.
func (s Sidecar) String() string {
	if s.Container != "" {
		return s.Container
	}
	return s.Name
}

// Kind returns the sidecar's make, which is empty for one that the user described.
func (s Sidecar) Kind() Kind {
	kind, _ := Lookup(s.Name)
	return kind
}

// Lookup finds a kind by name.
func Lookup(name string) (Kind, bool) {
	i := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Name == name })
	if i < 0 {
		return Kind{}, false
	}
	return Kinds[i], true
}

// Pod is what is known about the pod that this process runs in. The zero value is usable.
type Pod struct {
	// Loopback is the address on which sidecars listen; 127.0.0.1 if empty.
	Loopback    string
	Annotations map[string]string
}

// URL places an endpoint in this pod. It is empty if the endpoint is absent or turned off.
func (p Pod) URL(e Endpoint) string {
	port, host := e.Port, p.Loopback
	if moved, err := strconv.ParseUint(strings.TrimSpace(p.Annotations[e.MovedBy]), 10, 16); err == nil {
		port = int(moved)
	}
	if port == 0 {
		return ""
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(port)) + e.Path
}

// Sidecar places a kind in this pod.
func (p Pod) Sidecar(k Kind) Sidecar {
	s := Sidecar{Name: k.Name, Container: k.Container, Mesh: k.Mesh, Ready: p.URL(k.Ready), AlsoReady: p.URL(k.AlsoReady), Quit: p.URL(k.Quit)}
	if k.Quit.Port != 0 && s.Quit == "" {
		s.Ready = "" // The server that was turned off also answers for readiness.
	}
	var status struct{ InitContainers []string }
	if json.Unmarshal([]byte(p.Annotations[k.Proof]), &status) == nil {
		s.Native = slices.Contains(status.InitContainers, k.Container)
	}
	return s
}

// Infer is Sidecar for one that only a probe, an annotation or a container's name points to.
func (p Pod) Infer(k Kind) Sidecar {
	s := p.Sidecar(k)
	s.Inferred = true
	if k.QuitNeeds != "" && !p.says(k.QuitNeeds) {
		s.Quit = ""
	}
	return s
}

func (p Pod) says(annotation string) bool {
	value := strings.TrimSpace(p.Annotations[annotation])
	return value != "" && !strings.EqualFold(value, "false")
}

// Injected lists the sidecars that the pod's annotations prove.
func (p Pod) Injected() []Sidecar {
	var found []Sidecar
	for _, k := range Kinds {
		if p.says(k.Proof) {
			found = append(found, p.Infer(k))
		}
	}
	return found
}

// Merge adds the sidecars of more that list lacks. One that either knows as native stays native.
func Merge(list, more []Sidecar) []Sidecar {
	list = slices.Clone(list)
	for _, s := range more {
		if i := slices.IndexFunc(list, func(have Sidecar) bool { return have.Name == s.Name }); i >= 0 {
			list[i].Native = list[i].Native || s.Native
		} else {
			list = append(list, s)
		}
	}
	return list
}

// HasMesh reports whether one of the sidecars carries the pod's traffic.
func HasMesh(sidecars []Sidecar) bool {
	return slices.ContainsFunc(sidecars, func(s Sidecar) bool { return s.Mesh })
}
