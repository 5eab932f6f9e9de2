package config

import (
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/meshwait/meshwait/pkg/mesh"
)

var (
	serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_\w+)$`)
	quantity    = regexp.MustCompile(`^(\d+)(?:([kmgtp])(i?))?b?$`)
	equals      = regexp.MustCompile(`[ \t]*=[ \t]*`)
)

// isServiceLink recognises what the kubelet sets for a Service whose name starts with "meshwait".
func isServiceLink(name, value string) bool {
	return serviceLink.MatchString(name) || (strings.HasSuffix(name, "_PORT") && strings.Contains(value, "://"))
}

func nearest(word string, candidates []string) string {
	return slices.MinFunc(candidates, func(a, b string) int {
		return levenshtein.ComputeDistance(word, a) - levenshtein.ComputeDistance(word, b)
	})
}

func fold(value string) string { return strings.ToLower(strings.Join(strings.Fields(value), "")) }

func oneOf(value string, choices ...string) (string, error) {
	if word := fold(value); slices.Contains(choices, word) {
		return word, nil
	}
	return "", fmt.Errorf("%q is not one of %s; did you mean %s?", value, strings.Join(choices, ", "), nearest(fold(value), choices))
}

func parseBool(to *bool, value string) error {
	switch fold(value) {
	case "true", "yes", "on", "1", "enabled":
		*to = true
	case "false", "no", "off", "0", "disabled":
		*to = false
	default:
		_, err := oneOf(value, "true", "false")
		return err
	}
	return nil
}

func parseDuration(to *time.Duration, value string) error {
	d, err := time.ParseDuration(fold(value))
	if n, notNumber := strconv.ParseUint(fold(value), 10, 32); notNumber == nil && n > 0 {
		return fmt.Errorf("%q has no unit; did you mean %ds?", value, n)
	}
	if err != nil || d <= 0 {
		return fmt.Errorf("%q is not a positive duration, such as 90s or 5m", value)
	}
	*to = d
	return nil
}

func parseQuantity(to *int64, value string) error {
	if m := quantity.FindStringSubmatch(fold(value)); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64)
		base := map[string]float64{"": 1000, "i": 1024}[m[3]]
		if m[2] != "" {
			n *= math.Pow(base, float64(strings.Index("kmgtp", m[2])+1))
		}
		if n >= 1 && n < math.MaxInt64 {
			*to = int64(n)
			return nil
		}
	}
	return fmt.Errorf("%q is not a positive whole number, such as 5000, 20M or 100Gi", value)
}

// entries splits a list at commas and line ends, and each entry at spaces.
func entries(value string) (list [][]string) {
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if words := strings.Fields(equals.ReplaceAllString(entry, "=")); len(words) > 0 {
			list = append(list, words)
		}
	}
	return list
}

func parseInputKinds(s *Settings, value string) error {
	s.InputKinds = map[string]string{}
	for _, word := range slices.Concat(entries(value)...) {
		name, kind, ok := strings.Cut(word, "=")
		if !ok || name == "" {
			return fmt.Errorf("%q is not NAME=file or NAME=directory", word)
		}
		if fold(kind) == "dir" {
			kind = KindDirectory
		}
		kind, err := oneOf(kind, KindFile, KindDirectory)
		if err != nil {
			return err
		}
		s.InputKinds[name] = kind
	}
	return nil
}

func parseSidecars(s *Settings, value string) error {
	s.Sidecars, s.NoSidecars = nil, fold(value) == "none"
	if s.NoSidecars {
		return nil
	}
	for _, words := range entries(value) {
		if len(words) == 1 && fold(words[0]) == "auto" {
			continue
		}
		sidecar, err := parseSidecar(s.Pod, fold(words[0]), words[1:])
		if err != nil {
			return err
		}
		s.Sidecars = mesh.Merge(s.Sidecars, []mesh.Sidecar{sidecar})
	}
	return nil
}

func parseSidecar(pod mesh.Pod, name string, options []string) (mesh.Sidecar, error) {
	sidecar := mesh.Sidecar{Name: name, Container: name}
	names := []string{"auto", "none"}
	known := false
	for _, kind := range mesh.Kinds {
		names = append(names, kind.Name)
		if name == kind.Name || name == kind.Container {
			sidecar, known = pod.Sidecar(kind), true
		}
	}
	switch {
	case name == "none":
		return sidecar, fmt.Errorf("%q cannot stand in a list", name)
	case strings.Contains(name, "="):
		return sidecar, fmt.Errorf("%q needs a sidecar's name before it, with no comma between", name)
	case !known && len(options) == 0:
		return sidecar, fmt.Errorf("%q is not a known sidecar; did you mean %s? Describe your own as: NAME ready=URL quit=URL", name, nearest(name, names))
	}
	for _, option := range options {
		if err := setOption(&sidecar, pod, option); err != nil {
			return sidecar, fmt.Errorf("sidecar %s: %w", name, err)
		}
	}
	return sidecar, nil
}

func setOption(sidecar *mesh.Sidecar, pod mesh.Pod, option string) error {
	key, value, ok := strings.Cut(option, "=")
	if !ok {
		return fmt.Errorf("%q is not KEY=VALUE; put a comma between sidecars", option)
	}
	key, err := oneOf(key, "ready", "quit", "container", "mesh")
	switch key {
	case "ready":
		sidecar.AlsoReady = ""
		sidecar.Ready, err = loopbackURL(pod, value)
	case "quit":
		sidecar.Quit, err = loopbackURL(pod, value)
	case "container":
		sidecar.Container = fold(value)
	case "mesh":
		err = parseBool(&sidecar.Mesh, value)
	}
	return err
}

func loopbackURL(pod mesh.Pod, value string) (string, error) {
	if fold(value) == "none" {
		return "", nil
	}
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" || u.User != nil {
		return "", fmt.Errorf("want a URL such as http://127.0.0.1:9901/ready, with no user or password")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
		return "", fmt.Errorf("%q needs a port", u.Host)
	} else if strings.EqualFold(u.Hostname(), "localhost") {
		return pod.URL(mesh.Endpoint{Port: int(port), Path: u.RequestURI()}), nil
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err != nil || !addr.IsLoopback() {
		return "", fmt.Errorf("%q is not on loopback; a sidecar is at 127.0.0.1 or localhost", u.Host)
	}
	return u.String(), nil
}
