//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/standin"
)

const (
	megabyte    = 1_000_000
	networkCall = "wget -q -O /dev/null http://" + nodeIP + ":9000/minio/health/live"
)

var (
	istio   = standin.Mesh{Flavour: standin.Istio}
	linkerd = standin.Mesh{Flavour: standin.Linkerd}
	// hostile is a late proxy that the controller cannot signal, so only its hook ends the pod.
	hostile = world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Delay: 4 * time.Second, NoShell: true, NamespaceShutdown: true}}
)

func TestMeshStep(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		world
		size int
	}{
		"istio 8s late":     {world{Mesh: standin.Mesh{Flavour: standin.Istio, Delay: 8 * time.Second}}, megabyte},
		"linkerd 8s late":   {world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Delay: 8 * time.Second}}, megabyte},
		"istio 50s late":    {world{Mesh: standin.Mesh{Flavour: standin.Istio, Delay: 50 * time.Second}}, megabyte},
		"istio at 5MBps":    {world{Mesh: standin.Mesh{Flavour: standin.Istio, Rate: 5 * megabyte}}, 200 * megabyte},
		"linkerd at 5MBps":  {world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Rate: 5 * megabyte}}, 200 * megabyte},
		"no shell in proxy": {world{Mesh: standin.Mesh{Flavour: standin.Istio, NoShell: true}}, megabyte},
		"exec fails":        {world{Mesh: linkerd, NoExec: true}, megabyte},
		"cni":               {world{Mesh: standin.Mesh{Flavour: standin.Istio, Layout: standin.CNI, Delay: 3 * time.Second}}, megabyte},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := ""
			if c.Delay == 8*time.Second {
				first = networkCall
			}
			s := submit(t, c.world, "templates:"+producer("main", c.size, first, "")).succeeds().step("main").intact()
			s.proxyQuit()
			if c.NoExec {
				_, err := kubectl("", "exec", "-n", subject, submit(t, c.world, "templates:"+producer("main", 1, "", "sleep 30")).
					step("main").awaitLog("main", "/tmp/out").pod.Name, "-c", "main", "--", "true")
				require.ErrorContains(t, err, "denied the request")
			}
		})
	}
}

func TestMeshAbsent(t *testing.T) {
	t.Parallel()
	submit(t, world{}, roundTrip(megabyte)).succeeds().readWhatWasWritten()
}

func TestMeshAbsentAndStoreDown(t *testing.T) {
	t.Parallel()
	r := submit(t, world{}, "templates:"+producer("main", megabyte, "", "")+`
  archiveLocation:
    archiveLogs: true
    s3: {endpoint: "`+nodeIP+`:9100", bucket: `+subject+`, key: down, insecure: true,
      accessKeySecret: {name: s3, key: user}, secretKeySecret: {name: s3, key: password}}`)
	// The store starts only after the command has run, so a command that waited for it would never run.
	r.step("main").awaitLog("main", "/tmp/out")
	time.Sleep(20 * time.Second)
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, subject), 0o755))
	startMinIO(t, dir, 9100, nil)
	var err error
	r.store, err = newStore(9100)
	require.NoError(t, err)
	require.Contains(t, r.succeeds().step("main").intact().log("wait"), "connection refused")
}

func TestMeshNative(t *testing.T) {
	t.Parallel()
	for _, m := range []standin.Mesh{istio, linkerd} {
		t.Run(m.Flavour, func(t *testing.T) {
			t.Parallel()
			m.Layout = standin.Native
			s := submit(t, world{Mesh: m}, "templates:"+producer("main", megabyte, networkCall, "")).succeeds().step("main").intact()
			require.Contains(t, s.proxyLog(), standin.EventSignalled, "the kubelet stops it")
			require.NotContains(t, s.proxyLog(), standin.EventQuit)
		})
	}
}

func TestMeshCommandFails(t *testing.T) {
	t.Parallel()
	w := world{Mesh: standin.Mesh{Flavour: standin.Istio, NoShell: true}}
	s := submit(t, w, "templates:"+producer("main", megabyte, "", "exit 3")).ends(wfv1.WorkflowFailed).proxyQuit().step("main").intact()
	require.Equal(t, "3", *s.node.Outputs.ExitCode)
}

func TestMeshSecondStepReadsArtifact(t *testing.T) {
	t.Parallel()
	submit(t, hostile, roundTrip(40*megabyte)).succeeds().proxyQuit().readWhatWasWritten()
}

func TestMeshLinkerdShutdownOff(t *testing.T) {
	t.Parallel()
	s := submitTo(t, subject, world{Mesh: linkerd}, parse(t, "templates:"+producer("main", megabyte, "", ""))).succeeds().step("main").intact()
	require.Contains(t, s.proxyLog(), standin.EventQuitDenied)
	require.Regexp(t, `(?s)(proxy-admin-shutdown: enabled.*){2}`, s.log("wait"))
}

// The configmap examples replace the image in a namespace that had the stock executor.
func TestConfigMapExamples(t *testing.T) {
	t.Cleanup(func() { configure(t, `{"data":{"executor":"{image: `+ourImage+`}","workflowDefaults":null}}`) })
	for _, m := range []standin.Mesh{istio, linkerd} {
		configure(t, `{"data":{"executor":"{image: `+stockImage+`}","workflowDefaults":null}}`)
		patch, err := os.ReadFile("../../examples/controller-" + m.Flavour + ".yaml")
		require.NoError(t, err)
		configure(t, string(patch))
		m.NoShell = true
		submitTo(t, meshed, world{Mesh: m}, parse(t, "templates:"+producer("main", megabyte, "", ""))).succeeds().proxyQuit().step("main").intact()
	}
}

func configure(t *testing.T, patch string) {
	_, err := kubectl("", "patch", "-n", meshed, "configmap", "workflow-controller-configmap", "--type", "merge", "-p", patch)
	require.NoError(t, err)
	time.Sleep(time.Second) // The controller gives no sign of having reloaded.
}
