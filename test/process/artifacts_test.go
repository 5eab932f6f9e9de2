package process

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

// places are the three ways by which an output reaches wait.
var places = map[string]string{
	"handed over": "container: {}",
	"staged":      "container: {livenessProbe: {exec: {command: [x]}}}",
	"on a volume": "container: {volumeMounts: [{name: v, mountPath: $FS/v}]}",
}

var placeNames = []string{"handed over", "staged", "on a volume"}

func TestStrategies_W13_W14_W15_W17(t *testing.T) {
	each(t, placeNames, func(t *testing.T, place string) {
		p := newPod(t, noMesh, places[place]+`
outputs:
  artifacts:
  - {name: tar, path: $FS/v/a/dir, globalName: g}
  - {name: none-dir, path: $FS/v/b/dir/, archive: {none: {}}}
  - {name: none-file, path: $FS/v/f.txt, archive: {none: {}}}
  - {name: zip-dir, path: $FS/v/c/dir, archive: {zip: {}}}
  - {name: zip-file, path: $FS/v/g.txt, archive: {zip: {}}}
  - {name: keyed, path: $FS/v/zeros, s3: {key: "my/a b+c%d#e?é"}, archive: {tar: {compressionLevel: 0}}}
  - {name: linked, path: $FS/v/link}
  - {name: absent, path: $FS/v/absent, optional: true}`)
		p.start(`mkdir -p v; cd v; for d in a b c; do mkdir -p $d/dir/sub; echo 1 > "$d/dir/sub/a b+%#?é"; : > $d/dir/empty; done
echo f > f.txt; echo g > g.txt; head -c 100000 /dev/zero > zeros; ln -s $FS/v/a/dir link`).endsCleanly(0, 0)

		require.Equal(t, []string{"tar", "none-dir", "none-file", "zip-dir", "zip-file", "keyed", "linked", "main-logs"}, p.reported())
		dir := map[string]string{"dir/sub/a b+%#?é": "1\n", "dir/empty": ""}
		require.Equal(t, dir, p.untar("tar.tgz"))
		require.Equal(t, "1\n", p.untar("linked.tgz")["link/sub/a b+%#?é"])
		for name, data := range dir {
			require.Equal(t, []byte(data), p.object(name))
		}
		require.Equal(t, "f\n", string(p.object("f.txt")))
		for name, want := range map[string]map[string]string{"zip-dir.zip": dir, "zip-file.zip": {"g.txt": "g\n"}} {
			got, err := rig.Unzip(p.object(name))
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		require.Greater(t, len(p.S3.Get("my/a b+c%d#e?é")), 100_000, "level 0 stores")
		first, err := json.Marshal(p.API.Result().Outputs.Artifacts[0])
		require.NoError(t, err)
		require.JSONEq(t, fmt.Sprintf(`{"name":"tar","path":%q,"globalName":"g","s3":{"key":"flow/step/tar.tgz"}}`, p.FS("v/a/dir")), string(first))
		_, err = os.Stat(p.runFile("outputs/artifacts"))
		require.Equal(t, place == "staged", err == nil, "only staging makes a copy")
	})
}

func TestOneBadOutputDoesNotStopTheRest_W17_W18_W24(t *testing.T) {
	each(t, placeNames, func(t *testing.T, place string) {
		p := newPod(t, standin.Istio, places[place]+`
outputs:
  parameters: [{name: lost, valueFrom: {path: $FS/v/lost}}, {name: kept, valueFrom: {path: $FS/v/good}}]
  artifacts:
  - {name: missing, path: $FS/v/missing}
  - {name: pipe, path: $FS/v/pipe, optional: true}
  - {name: climbs, path: $FS/v/safe/../other}
  - {name: good, path: $FS/v/good}`)
		p.start("mkdir -p v; echo ok > v/good; mkfifo v/pipe").endsCleanly(0, 64)
		require.Equal(t, []string{"good", "main-logs"}, p.reported())
		require.Equal(t, map[string]string{"kept": "ok"}, p.parameters())
		require.Regexp(t, `parameter lost .*no such file.*; .*missing .*no such file.*; .*pipe is not a regular file.*; .*'climbs'.*traversal`, p.Termination())
	})
}

func TestResultAndParameters_W9_W11(t *testing.T) {
	each(t, []string{"handed over", "on a volume"}, func(t *testing.T, place string) {
		p := newPod(t, noMesh, places[place]+`
outputs:
  parameters:
  - {name: lines, valueFrom: {path: $FS/v/lines}}
  - {name: empty, valueFrom: {path: $FS/v/empty, default: unused}}
  - {name: fallback, valueFrom: {path: $FS/v/absent, default: "plan b\n"}}
  - {name: nothing, valueFrom: {path: /dev/null}}
  - {name: given, value: as is}`)
		p.Env = append(p.Env, "ARGO_INCLUDE_SCRIPT_OUTPUT=true")
		p.start(`mkdir -p v; printf 'a\n\n' > v/lines; : > v/empty; echo noise >&2; head -c 300000 /dev/zero | tr '\0' x; echo end`).endsCleanly(0, 0)
		require.Equal(t, map[string]string{"lines": "a\n", "empty": "", "fallback": "plan b", "nothing": "", "given": "as is"}, p.parameters())
		require.Equal(t, strings.Repeat("x", 262144-3)+"end", *p.API.Result().Outputs.Result)
		require.Contains(t, p.log(), "noise")
	})
}

func TestOversizedParameterIsAnErrorEvenWithADefault(t *testing.T) {
	each(t, []string{"handed over", "on a volume"}, func(t *testing.T, place string) {
		p := newPod(t, noMesh, places[place]+"\noutputs: {parameters: [{name: big, valueFrom: {path: $FS/v/big, default: x}}]}")
		p.start("mkdir -p v; truncate -s 100G v/big").endsCleanly(0, 64)
		require.Contains(t, p.Termination(), "the limit is 3145728 bytes")
	})
}

func TestTaskResult_W3_W4(t *testing.T) {
	t.Parallel()
	result := newPod(t, noMesh, plain, "ARGO_INSTANCE_ID=blue").start("true").endsCleanly(0, 0).API.Result()
	require.Equal(t, rig.NodeID, result.Name)
	require.Equal(t, map[string]string{
		"workflows.argoproj.io/workflow": rig.Workflow, "workflows.argoproj.io/controller-instanceid": "blue", rig.CompletedLabel: "true",
	}, result.Labels)
	owners, err := json.Marshal(result.OwnerReferences)
	require.NoError(t, err)
	require.JSONEq(t, `[{"apiVersion":"argoproj.io/v1alpha1","kind":"Workflow","name":"flow","uid":"flow-uid"}]`, string(owners))
}

func TestRemoveLocal_V12(t *testing.T) {
	t.Parallel()
	p := newPod(t, noMesh, places["on a volume"]+"\noutputs: {artifacts: [{name: f, path: $FS/v/f, archive: {none: {}}}]}", "REMOVE_LOCAL_ART_PATH=true", "ARGO_TRACE=1")
	require.Equal(t, "x\n", string(p.start("echo x > v/f").endsCleanly(0, 0).object("f")))
	require.False(t, p.exists("v/f"))
	require.Contains(t, p.wait.Output(), "/artifacts/flow/step/f: 200 OK")
}

const inputs = `
container: {volumeMounts: [{name: v, mountPath: $FS/v}]}
inputs:
  artifacts:
  - {name: file, path: $FS/in/file.txt, s3: {key: file.tgz}}
  - {name: dir, path: $FS/in/dir, s3: {key: dir.tgz}, mode: 0750, recurseMode: true}
  - {name: many, path: $FS/in/many, s3: {key: many.tgz}}
  - {name: packed, path: $FS/in/packed.tgz, s3: {key: file.tgz}, archive: {none: {}}}
  - {name: tree, path: $FS/v/deep/tree, s3: {key: tree}}
  - {name: empty, path: $FS/in/empty.txt, s3: {key: empty}, mode: 0755}
  - {name: raw, path: $FS/in/raw.txt, raw: {data: inline}}
  - {name: absent, path: $FS/in/absent, s3: {key: tre}, optional: true}
  - {name: absent-on-volume, path: $FS/v/absent, s3: {key: nothing}, optional: true}
  - {name: unsupplied, path: $FS/in/unsupplied, optional: true}
outputs: {artifacts: [{name: out, path: $FS/in/dir/a}]}`

func (p *pod) storeInputs() *pod {
	for key, data := range map[string][]byte{
		"file.tgz": rig.TarGz(map[string]string{"was": "one"}),
		"dir.tgz":  rig.TarGz(map[string]string{"was/a": "A", "was/sub/b": "B"}),
		"many.tgz": rig.TarGz(map[string]string{"./x": "X", "y": "Y"}),
		"tree/a b": []byte("1"), "tree/sub/c": []byte("2"), "tree/folder/": nil, "tree2/neighbour": []byte("no"), "empty": nil,
	} {
		p.S3.Put(key, data)
	}
	return p
}

func (p *pod) checkInputs() {
	p.t.Helper()
	require.Equal(p.t, `in/file.txt 644 one
in/dir/a 750 A
in/dir/sub/b 750 B
in/many/x 644 X
in/many/y 644 Y
in/empty.txt 755 
in/raw.txt 666 inline
v/deep/tree/a b 600 1
v/deep/tree/sub/c 600 2
`, p.log())
	require.Equal(p.t, string(p.S3.Get("file.tgz")), p.read(p.FS("in/packed.tgz")))
	require.Equal(p.t, map[string]string{"a": "A"}, p.untar("out.tgz"))
}

const listInputs = `for top in in/file.txt in/dir in/many in/empty.txt in/raw.txt in/absent v; do
find -L $top -type f | sort | while read -r f; do echo "$f $(stat -L -c %a "$f") $(cat "$f")"; done; done`

func TestInputs_I4_I5_I7_I8_I10_S11_W10(t *testing.T) {
	t.Parallel()
	newPod(t, noMesh, inputs).storeInputs().start(listInputs).endsCleanly(0, 0).checkInputs()
}

func TestBadInputs_I1_I4_I6_I7_S12(t *testing.T) {
	cases := map[string][2]string{
		"missing":      {"{name: in, path: $FS/in, s3: {key: nothing}}", `load artifact in: "nothing": no such key`},
		"unsupplied":   {"{name: in, path: $FS/in}", "required artifact 'in' not supplied"},
		"not a tar":    {"{name: in, path: $FS/in, s3: {key: tree/sub/c}, archive: {tar: {}}}", "read as tar.gz"},
		"not a zip":    {"{name: in, path: $FS/in, s3: {key: file.tgz}, archive: {zip: {}}}", "read as zip"},
		"cut short":    {"{name: in, path: $FS/in, s3: {key: cut.tgz}}", "unexpected EOF"},
		"on directory": {"{name: in, path: $FS/v, s3: {key: file.tgz}}", "already exists and is a directory"},
		"too many":     {"{name: in, path: $FS/in, s3: {key: three.tgz}}", "past its limit of 2 entries; raise MESHWAIT_MAX_ENTRIES"},
		"plugin":       {"{name: in, path: $FS/in, s3: {key: file.tgz}}", "does not support artifact plugins"},
	}
	each(t, []string{"missing", "unsupplied", "not a tar", "not a zip", "cut short", "on directory", "too many", "plugin"}, func(t *testing.T, name string) {
		p := newPod(t, noMesh, places["on a volume"]+"\ninputs: {artifacts: ["+cases[name][0]+"]}", "MESHWAIT_MAX_ENTRIES=2").storeInputs()
		whole := rig.TarGz(map[string]string{"f": string(rig.Random(1, mib))})
		p.S3.Put("cut.tgz", whole[:len(whole)-4])
		p.S3.Put("three.tgz", rig.TarGz(map[string]string{"a": "", "b": "", "c": ""}))
		if name == "plugin" {
			p.ExecutorEnv = append(p.ExecutorEnv, "ARGO_ARTIFACT_PLUGIN_NAMES=mine")
		}
		require.Contains(t, p.initFails(), cases[name][1])
		left, err := os.ReadDir(p.Dir + "/argo/inputs/artifacts")
		require.NoError(t, err)
		require.Empty(t, left, "nothing partial is left")
	})
}
