package process

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

// On the rig a meshed pod has no network before its proxy starts, as with a mesh's CNI plugin.

func TestDeferredInputs(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, inputs).storeInputs().init()
	require.Zero(t, p.S3.Count("GET", ""))
	mounted, err := os.Stat(p.FS("in/file.txt"))
	require.NoError(t, err)
	p.launch(listInputs).proxy().endsCleanly(0, 0).checkInputs()
	filled, err := os.Stat(p.FS("in/file.txt"))
	require.NoError(t, err)
	require.True(t, os.SameFile(mounted, filled), "a bind mount shows only writes in place")
}

func TestDeferredInputNeverReachesTheCommandWrong(t *testing.T) {
	cases := map[string][2]string{
		"file for a directory": {"{name: in, path: $FS/job/in, s3: {key: file.tgz}}", `it is a file, .* meshwait.io/input-kinds: "in=file"`},
		"directory for a file": {"{name: in, path: $FS/in.txt, s3: {key: dir.tgz}}", `it is a directory, .* meshwait.io/input-kinds: "in=directory"`},
		"absent optional file": {"{name: in, path: $FS/in.txt, s3: {key: gone.tgz}, optional: true}", `optional and absent.*on a volume`},
		"absent":               {"{name: in, path: $FS/in.txt, s3: {key: gone.tgz}}", `no such key`},
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, name string) {
		p := newPod(t, standin.Linkerd, plain+"\ninputs: {artifacts: ["+cases[name][0]+"]}").storeInputs().start("touch ran").endsCleanly(64, 64)
		require.False(t, p.exists("ran"))
		require.Regexp(t, cases[name][1], p.Termination())
	})
}

func TestKindHint(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain+`
metadata: {annotations: {meshwait.io/input-kinds: "a = File, b=dir"}}
inputs: {artifacts: [{name: a, path: $FS/job/in, s3: {key: file.tgz}}, {name: b, path: $FS/in.txt, s3: {key: dir.tgz}}]}`).storeInputs()
	require.Equal(t, "oneA", p.start("cat job/in in.txt/a").endsCleanly(0, 0).log())
}

func TestKindTravelsWithTheArtifact(t *testing.T) {
	each(t, placeNames, func(t *testing.T, place string) {
		first := newPod(t, standin.Istio, places[place]+"\noutputs: {artifacts: [{name: a, path: $FS/v/f}, {name: b, path: $FS/v/d, archive: {zip: {}}}, {name: c, path: $FS/v/e}]}")
		first.start("mkdir -p v/d v/e; echo 1 > v/f; echo 2 > v/d/f; echo 3 > v/e/f").endsCleanly(0, 0)
		second := newPod(t, standin.Istio, plain)
		for i, path := range []string{"job/in", "in.txt", "in.csv"} {
			passed := first.API.Result().Outputs.Artifacts[i]
			passed.Path = second.FS(path)
			second.Template.Inputs.Artifacts = append(second.Template.Inputs.Artifacts, passed)
			second.S3.Put(passed.S3.Key, first.S3.Get(passed.S3.Key))
		}
		require.Equal(t, "1\n2\n3\n", second.start("cat job/in in.txt/f in.csv/f").endsCleanly(0, 0).log())
	})
}

const oneInput = "\ninputs: {artifacts: [{name: in, path: $FS/in.txt, s3: {key: file.tgz}}]}"

func TestLimitsOfDeferral(t *testing.T) {
	cases := map[string]string{
		"init container mine mounts it": plain + "\ninitContainers: [{name: mine, mirrorVolumeMounts: true}]",
		"a resource or data step":       "resource: {action: create}",
		"no container named main":       "containerSet: {containers: [{name: other}]}",
	}
	each(t, slices.Sorted(maps.Keys(cases)), func(t *testing.T, message string) {
		require.Contains(t, newPod(t, standin.Istio, cases[message]+oneInput, "MESHWAIT_RETRY_TIMEOUT=200ms").initFails(), message)
	})
}

func TestDeferSetting(t *testing.T) {
	t.Parallel()
	require.Contains(t, newPod(t, standin.Istio, plain+oneInput, "MESHWAIT_DEFER_INPUTS=never", "MESHWAIT_RETRY_TIMEOUT=200ms").initFails(), "connection refused")

	p := newPod(t, noMesh, plain+oneInput, "MESHWAIT_DEFER_INPUTS=always").storeInputs().init()
	require.Zero(t, p.S3.Count("GET", ""))
	require.Equal(t, "one", p.launch("cat in.txt").endsCleanly(0, 0).log())
}

func TestStoreThatIsDownIsRetriedNotDeferred(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, plain+oneInput, "MESHWAIT_RETRY_TIMEOUT=300ms")
	p.Template.ArchiveLocation.S3.Endpoint = p.Host + ":19000"
	require.Contains(t, p.initFails(), "no progress in 300ms")
}

func TestDeferredInputWithoutWait(t *testing.T) {
	t.Parallel()
	p := newPod(t, standin.Istio, plain+oneInput).storeInputs().init().launch("touch ran").untilGated("main")
	p.wait.Kill()
	require.NotEqual(t, rig.Hung, p.wait.Wait())
	require.Equal(t, 64, p.proxy().main.Wait())
	require.Contains(t, p.Termination(), "inputs in were left for the wait container")
	require.False(t, p.exists("ran"))
}
