package config

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/pkg/mesh"
)

func TestDefaults(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	s, err := Load(nil, nil)
	require.NoError(t, err)
	require.Equal(t, Settings{
		Pod:          mesh.Pod{Loopback: "127.0.0.1", Annotations: map[string]string{}},
		ReadyTimeout: 5 * time.Minute, RetryTimeout: 5 * time.Minute, StallTimeout: time.Minute, QuitTimeout: 10 * time.Second,
		DeferInputs: DeferAuto, InputKinds: map[string]string{}, MaxEntries: 10_000_000, MaxBytes: 16 << 40,
	}, s)
	t.Setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
	s, _ = Load(nil, nil)
	require.Equal(t, "http://[::1]:4191/ready", s.Pod.URL(mesh.Endpoint{Port: 4191, Path: "/ready"}))
}

func TestOrder(t *testing.T) {
	values := Values{"MESHWAIT_READY_TIMEOUT": "2s"}.Over(Values{"MESHWAIT_READY_TIMEOUT": "1s"})
	timeout := func(annotations map[string]string) time.Duration {
		s, err := Load(values, annotations)
		require.NoError(t, err)
		return s.ReadyTimeout
	}
	require.Equal(t, 2*time.Second, timeout(nil))
	values["MESHWAIT_POD_READY_TIMEOUT"] = "3s"
	require.Equal(t, 3*time.Second, timeout(map[string]string{"meshwait.io/ready-timeout": " "}))
	require.Equal(t, 4*time.Second, timeout(map[string]string{"meshwait.io/Ready-Timeout": "4s", "other.io/x": "y"}))
}

func TestCaseAndSpacesDoNotMatter(t *testing.T) {
	for name, value := range map[string]string{
		"meshwait_retry_timeout": " 1M 30S\r\n", "MESHWAIT_DEFER_INPUTS": "Always ", "MESHWAIT_WATCH_WORKFLOW": "TRUE", "MESHWAIT_MAX_UNPACKED_SIZE": "2 GiB",
		"MESHWAIT_SIDECARS": " Istio-Proxy ,\r\n Mine Ready = http://LOCALHOST:1/Up quit=none,", "MESHWAIT_POD_SIDECARS": "", "MESHWAIT_LOOPBACK": "127.0.0.1",
		"MESHWAIT_SERVICE_HOST": "a Service's", "MESHWAIT_DOCS_PORT": "tcp://a Service's",
	} {
		t.Setenv(name, value)
	}
	s, err := Load(FromEnvironment(), nil)
	require.NoError(t, err)
	require.Equal(t, "1m30s always true 2147483648 [istio-proxy mine]", fmt.Sprintf("%v %v %v %v %v", s.RetryTimeout, s.DeferInputs, s.WatchWorkflow, s.MaxBytes, s.Sidecars))
	require.Equal(t, mesh.Sidecar{Name: "mine", Container: "mine", Ready: "http://127.0.0.1:1/Up"}, s.Sidecars[1])
}

func TestMistakesAreNamedAndLeaveTheDefault(t *testing.T) {
	defaults, _ := Load(nil, nil)
	for _, c := range [][3]string{
		{"MESHWAIT_SIDECAR", "istio", "did you mean MESHWAIT_SIDECARS?"},
		{"meshwait.io/readytimeout", "1m", "did you mean meshwait.io/ready-timeout?"},
		{"MESHWAIT_READY_TIMEOUT", "90", "did you mean 90s?"},
		{"MESHWAIT_READY_TIMEOUT", "-1s", "not a positive duration"},
		{"MESHWAIT_WATCH_WORKFLOW", "ture", "did you mean true?"},
		{"MESHWAIT_SIDECARS", "istio, linkered", "did you mean linkerd?"},
		{"MESHWAIT_SIDECARS", "istio dapr", "put a comma between"},
		{"MESHWAIT_SIDECARS", "istio, none", "cannot stand in a list"},
		{"MESHWAIT_SIDECARS", "mine redy=http://localhost:1", "did you mean ready?"},
		{"MESHWAIT_SIDECARS", "mine quit=http://store.invalid:1/", "not on loopback"},
		{"MESHWAIT_SIDECARS", "mine quit=http://localhost/", "needs a port"},
		{"MESHWAIT_INPUT_KINDS", "in=flie", "did you mean file?"},
		{"MESHWAIT_INPUT_KINDS", "in", "NAME=file"},
		{"MESHWAIT_MAX_ENTRIES", "0", "positive"},
		{"MESHWAIT_LOOPBACK", "192.0.2.1", "not a loopback address"},
	} {
		s, err := Load(Values{c[0]: c[1]}, nil)
		require.ErrorContains(t, err, c[2])
		require.ErrorContains(t, err, c[0])
		require.Equal(t, defaults, s)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("mine ready=http://localhost:1/x quit=http://[::1]:2 mesh=yes, dapr")
	f.Add("a=file,b=dir")
	f.Add("12Gi")
	f.Fuzz(func(t *testing.T, value string) {
		values := Values{}
		for _, setting := range Table {
			values[setting.Variable()] = value
		}
		s, _ := Load(values, nil)
		require.Positive(t, min(s.ReadyTimeout, s.RetryTimeout, s.StallTimeout, s.QuitTimeout))
		require.Positive(t, min(s.MaxEntries, s.MaxBytes))
		for _, sidecar := range s.Sidecars {
			require.Regexp(t, `^$|^127\.|^\[`, mesh.Address(sidecar.Quit))
		}
	})
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile("../../" + path)
	require.NoError(t, err)
	return string(data)
}

func TestSettingsPageMatches(t *testing.T) {
	documented, actual := map[string]string{}, map[string]string{RootVariable: ""}
	for _, row := range regexp.MustCompile("(?m)^\\| `(MESHWAIT_\\w+)` \\| (?:`(.*?)`|none) \\|").FindAllStringSubmatch(read(t, "docs/settings.md"), -1) {
		documented[row[1]] = row[2]
	}
	for _, setting := range Table {
		actual[setting.Variable()] = setting.Default
	}
	require.Equal(t, actual, documented)
}

func TestEverySidecarIsDocumentedAndHasItsAnnotationsInTheExample(t *testing.T) {
	for _, kind := range mesh.Kinds {
		require.Contains(t, read(t, "docs/sidecars.md"), "| `"+kind.Name+"` |")
	}
	for _, key := range InjectorAnnotations() {
		require.Regexp(t, AnnotationVariable(key)+`\n.*\['`+regexp.QuoteMeta(key), read(t, "examples/controller-annotations.yaml"))
	}
}
