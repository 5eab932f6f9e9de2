// Package config reads every setting, once.
package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/meshwait/meshwait/pkg/mesh"
)

const (
	prefix = "MESHWAIT_"
	// podPrefix marks a variable that carries a pod annotation in through the downward API.
	podPrefix        = prefix + "POD_"
	annotationPrefix = "meshwait.io/"
	// RootVariable moves the pod's directories. It cannot travel like the rest, since it says where they are kept.
	RootVariable = prefix + "ROOT"
)

// Values of Settings.DeferInputs and Settings.InputKinds.
const (
	DeferAuto     = "auto"
	DeferAlways   = "always"
	DeferNever    = "never"
	KindFile      = "file"
	KindDirectory = "directory"
)

// Settings are meshwait's own.
type Settings struct {
	Pod mesh.Pod
	// Sidecars are the ones that the user listed. NoSidecars also turns detection off.
	Sidecars   []mesh.Sidecar
	NoSidecars bool

	ReadyTimeout, RetryTimeout, StallTimeout, QuitTimeout time.Duration

	DeferInputs          string
	InputKinds           map[string]string
	WatchWorkflow        bool
	MaxEntries, MaxBytes int64
}

// Setting is one row of the settings page.
type Setting struct {
	Name, Default string
	parse         func(s *Settings, value string) error
}

// Variable is the setting's environment variable.
func (s Setting) Variable() string { return prefix + s.Name }

// Annotation is the setting's template annotation.
func (s Setting) Annotation() string {
	return annotationPrefix + strings.ReplaceAll(strings.ToLower(s.Name), "_", "-")
}

// Table lists the settings. LOOPBACK comes first because SIDECARS builds on it.
var Table = []Setting{
	{"LOOPBACK", "auto", parseLoopback},
	{"SIDECARS", "auto", parseSidecars},
	{"READY_TIMEOUT", "5m", func(s *Settings, v string) error { return parseDuration(&s.ReadyTimeout, v) }},
	{"RETRY_TIMEOUT", "5m", func(s *Settings, v string) error { return parseDuration(&s.RetryTimeout, v) }},
	{"STALL_TIMEOUT", "1m", func(s *Settings, v string) error { return parseDuration(&s.StallTimeout, v) }},
	{"QUIT_TIMEOUT", "10s", func(s *Settings, v string) error { return parseDuration(&s.QuitTimeout, v) }},
	{"DEFER_INPUTS", DeferAuto, func(s *Settings, v string) (err error) {
		s.DeferInputs, err = oneOf(v, DeferAuto, DeferAlways, DeferNever)
		return err
	}},
	{"INPUT_KINDS", "", parseInputKinds},
	{"WATCH_WORKFLOW", "false", func(s *Settings, v string) error { return parseBool(&s.WatchWorkflow, v) }},
	{"MAX_ENTRIES", "10000000", func(s *Settings, v string) error { return parseQuantity(&s.MaxEntries, v) }},
	{"MAX_UNPACKED_SIZE", "16Ti", func(s *Settings, v string) error { return parseQuantity(&s.MaxBytes, v) }},
}

// Values are unparsed settings by variable name, as init hands them to the other containers.
type Values map[string]string

// FromEnvironment collects this process's MESHWAIT_ variables, in whatever case they were written.
func FromEnvironment() Values {
	values := Values{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		name, value = strings.ToUpper(strings.TrimSpace(name)), strings.TrimSpace(value)
		if strings.HasPrefix(name, prefix) && name != RootVariable && value != "" && !isServiceLink(name, value) {
			values[name] = value
		}
	}
	return values
}

// Over returns v laid over base.
func (v Values) Over(base Values) Values {
	merged := Values{}
	maps.Copy(merged, base)
	maps.Copy(merged, v)
	return merged
}

// AnnotationVariable names the variable that carries an injector's annotation.
func AnnotationVariable(key string) string {
	return podPrefix + strings.ToUpper(strings.NewReplacer(".", "_", "/", "_", "-", "_").Replace(key))
}

// InjectorAnnotations lists the pod annotations that say something about a sidecar.
func InjectorAnnotations() []string {
	var keys []string
	for _, kind := range mesh.Kinds {
		for _, key := range []string{kind.Proof, kind.Ready.MovedBy, kind.Quit.MovedBy, kind.QuitNeeds} {
			if key != "" && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// Load parses the settings. A template's annotation beats the pod's, which beats the variable.
// Whatever is wrong is reported and left at its default, so the settings are usable with an error too.
func Load(values Values, annotations map[string]string) (Settings, error) {
	s := Settings{Pod: mesh.Pod{Annotations: map[string]string{}}}
	given := values.Over(nil)
	for key, value := range annotations {
		if key = strings.ToLower(strings.TrimSpace(key)); strings.TrimSpace(value) != "" {
			given[key] = strings.TrimSpace(value)
		}
	}
	known := []string{RootVariable}
	pick := func(sources ...string) (source, value string) {
		known = append(known, sources...)
		for _, source := range sources {
			if value := given[source]; value != "" {
				return source, value
			}
		}
		return "", ""
	}
	for _, key := range InjectorAnnotations() {
		if _, value := pick(AnnotationVariable(key), key); value != "" {
			s.Pod.Annotations[key] = value
		}
	}
	var errs []error
	for _, setting := range Table {
		source, value := pick(setting.Annotation(), podPrefix+setting.Name, setting.Variable())
		if source != "" {
			err := setting.parse(&s, value)
			if err == nil {
				continue
			}
			errs = append(errs, fmt.Errorf("%s: %w", source, err))
		}
		errs = append(errs, setting.parse(&s, setting.Default))
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if ours := strings.HasPrefix(name, prefix) || strings.HasPrefix(name, annotationPrefix); ours && !slices.Contains(known, name) {
			errs = append(errs, fmt.Errorf("%s is not a setting; did you mean %s?", name, nearest(name, known)))
		}
	}
	return s, errors.Join(errs...)
}

func parseLoopback(s *Settings, value string) error {
	if strings.EqualFold(value, "auto") {
		s.Pod.Loopback = "127.0.0.1"
		if strings.Contains(os.Getenv("KUBERNETES_SERVICE_HOST"), ":") {
			s.Pod.Loopback = "::1"
		}
		return nil
	}
	addr, err := netip.ParseAddr(strings.Trim(value, "[]"))
	if err != nil || !addr.IsLoopback() {
		return fmt.Errorf("%q is not a loopback address, such as 127.0.0.1 or ::1", value)
	}
	s.Pod.Loopback = addr.String()
	return nil
}
