//go:build e2e

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/standin"
)

var (
	benchRuns = flag.Int("bench.runs", 3, "how many runs each median is taken over")
	benchOnly = flag.String("bench.only", "", "measure only this one of stock, meshwait and rclone")
)

const rclone = "rclone"

// workload is one row of the benchmark.
type workload struct {
	name, title string
	// data names a set that makeData knows. It is empty for a step with no artifact.
	data string
	// command, if set, is what a step with no artifact runs.
	command                      string
	none, volume, slow, starved  bool
	withPeer, oursOnly, onlyOnce bool
}

var workloads = []workload{
	{name: "text", title: "512 MiB of source text, tar.gz", data: "text", withPeer: true},
	{name: "none", title: "512 MiB random, archive: none", data: "random", none: true, withPeer: true},
	{name: "random", title: "512 MiB random, tar.gz", data: "random", withPeer: true},
	{name: "files", title: "3,000 files of 8 KiB, archive: none", data: "files", none: true, withPeer: true},
	{name: "latency", title: "The same, 20 ms added to each request", data: "files", none: true, slow: true, onlyOnce: true},
	{name: "volume", title: "512 MiB of source text on a volume, tar.gz", data: "text", volume: true, onlyOnce: true},
	{name: "idle", title: "Idle step", command: "sleep 0.$((RANDOM % 10)); sleep 1"},
	{name: "print", title: "A command that prints 1 GiB", command: "yes $(printf %0999d 1) | head -c 1073741824", onlyOnce: true},
	{name: "huge", title: "5 GiB random, tar.gz", data: "huge", oursOnly: true, onlyOnce: true},
	{name: "many", title: "30,000 files of 8 KiB, archive: none", data: "many", none: true, oursOnly: true, onlyOnce: true},
	{name: "starved-text", title: "64 MiB and 0.1 CPU: 96 MiB of text, tar.gz", data: "some-text", starved: true, onlyOnce: true},
	{name: "starved-random", title: "64 MiB and 0.1 CPU: 96 MiB random, tar.gz", data: "some-random", starved: true, onlyOnce: true},
	{name: "starved-files", title: "64 MiB and 0.1 CPU: 300 files, archive: none", data: "some-files", none: true, starved: true, onlyOnce: true},
}

// sample is one run of one workload.
type sample struct {
	// failed says why the run has no figures.
	failed              string
	save, load, command time.Duration
	// saveBusy and loadBusy are the share of all cores that was in use.
	saveBusy, loadBusy float64
	stored             int64
	// Peak resident memory. Emissary is taken while the command runs, and emissaryPeak over the hold too.
	init, wait, emissary, emissaryPeak int64
}

// BenchmarkExecutors runs the stock executor and meshwait in turn on real pods, and rclone on the same bytes.
func BenchmarkExecutors(b *testing.B) {
	meter, data := startMeter(b), b.TempDir()
	results := report{}
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			digest := makeData(b, data, w.data)
			for range map[bool]int{true: 1, false: *benchRuns}[w.onlyOnce] {
				for _, who := range []string{stock, meshwait, rclone} {
					if cmp.Or(*benchOnly, who) != who || (who == rclone && !w.withPeer) || (who == stock && w.oursOnly) {
						continue
					}
					shell(b, "sync")
					var s sample
					if who == rclone {
						s = w.runPeer(b, filepath.Join(data, w.data), digest)
					} else {
						s = w.run(b, who, meter, filepath.Join(data, w.data), digest)
					}
					fmt.Printf("%s, %s: %+v\n", w.name, who, s)
					results.add(w.name, who, s)
				}
			}
		})
	}
	fmt.Print(results.tables())
	require.NoError(b, os.WriteFile("../../dist/performance.svg", []byte(results.chart()), 0o644))
}

func shell(t testing.TB, script string, args ...string) string {
	cmd := exec.Command("bash", append([]string{"-eo", "pipefail", "-c", script, "-"}, args...)...)
	cmd.Stderr, cmd.Env = os.Stderr, append(os.Environ(), "LC_ALL=C")
	output, err := cmd.Output()
	require.NoError(t, err, script)
	return string(output)
}

const digestOf = `find "$1" -type f | sort | xargs cat | md5sum`

// makeData returns the digest of a set's bytes. The text is the Go source that this project is built from, repeated.
func makeData(b *testing.B, dir, set string) string {
	if set == "" {
		return ""
	}
	const text = `go list -deps -f '{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}' ../../cmd/... | xargs cat > "$1.once"
(set +o pipefail; while cat "$1.once"; do :; done | head -c %s > "$1")`
	const random, files = `head -c %s /dev/urandom > "$1"`, `mkdir "$1"; head -c $((%d * 8192)) /dev/urandom | split -b 8192 -a 5 - "$1/"`
	path := filepath.Join(dir, set)
	if _, err := os.Stat(path); err != nil {
		shell(b, map[string]string{
			"text": fmt.Sprintf(text, "512M"), "some-text": fmt.Sprintf(text, "96M"),
			"random": fmt.Sprintf(random, "512M"), "some-random": fmt.Sprintf(random, "96M"), "huge": fmt.Sprintf(random, "5G"),
			"files": fmt.Sprintf(files, 3000), "some-files": fmt.Sprintf(files, 300), "many": fmt.Sprintf(files, 30000),
		}[set], path)
	}
	return shell(b, digestOf, path)
}

func (w workload) spec(b *testing.B, namespace, source string) string {
	if w.data == "" {
		return fmt.Sprintf("templates:\n- {name: write, container: {image: $BOX, command: [sh, -c, %q]}}", "echo begin; "+w.command+"; echo; echo end")
	}
	var head, archive, location string
	out := map[bool]string{true: "/work/out", false: "/tmp/out"}[w.volume]
	if w.none {
		archive = ", archive: {none: {}}"
	}
	if w.starved {
		const limits = "resources: {limits: {memory: 64Mi, cpu: 100m}}"
		head = "podSpecPatch: '{initContainers: [{name: init, " + limits + "}], containers: [{name: wait, " + limits + "}, {name: main, resources: {limits: {memory: 64Mi}}}]}'\n"
	}
	if w.slow {
		proxy := &standin.Proxy{Fault: func(*http.Request) standin.Fault {
			time.Sleep(20 * time.Millisecond)
			return nil
		}}
		location = ", s3: " + strings.Replace(forwarded(b, proxy, "{{workflow.name}}/out"), "bucket: "+subject, "bucket: "+namespace, 1)
	}
	return head + fmt.Sprintf(`templates:
- name: both
  steps:
  - [{name: write, template: write}]
  - [{name: read, template: read, arguments: {artifacts: [{name: in, from: "{{steps.write.outputs.artifacts.out}}"}]}}]
- name: write
  volumes: [{name: source, hostPath: {path: %s}}, {name: work, emptyDir: {}}]
  outputs: {artifacts: [{name: out, path: %s%s%s}]}
  container:
    image: $BOX
    command: [sh, -ec, "echo begin; cp -r /source %[2]s; sync; echo end"]
    volumeMounts: [{name: source, mountPath: /source}, {name: work, mountPath: /work}]
- name: read
  inputs: {artifacts: [{name: in, path: /in}]}
  container: {image: $BOX, command: [sh, -c, '%[5]s', "-", /in]}`, source, out, archive, location, digestOf)
}

func (w workload) run(b *testing.B, namespace string, m *meter, source, digest string) (s sample) {
	r := submitTo(b, namespace, world{}, parse(b, w.spec(b, namespace, source)))
	r.patience, r.pollEvery = 15*time.Minute, 2*time.Second
	defer r.discard()
	if r.completes().Status.Phase != wfv1.WorkflowSucceeded {
		require.Equal(b, stock, namespace, "meshwait failed: %s", r.Status.Message)
		return sample{failed: r.firstFailure()}
	}
	write := r.step("write")
	main, wait := m.life(write, "main"), m.life(write, "wait")
	ended := write.lastLoggedAt("main", "end")
	last := main.exited
	if wait.exited.After(last) {
		last = wait.exited
	}
	s = sample{save: last.Sub(ended), saveBusy: m.busy(ended, last), command: ended.Sub(main.started),
		wait: wait.peak(last), emissary: main.peak(ended.Add(-100 * time.Millisecond)), emissaryPeak: main.peak(last)}
	reader := write
	if w.data != "" {
		reader = r.step("read")
		require.Equal(b, digest, reader.storedLog(), "the bytes differ")
		s.stored = storedSize(b, namespace, write.node.Outputs.GetArtifactByName("out").S3.Key)
	}
	init := m.life(reader, "init")
	s.load, s.loadBusy, s.init = init.exited.Sub(init.started), m.busy(init.started, init.exited), init.peak(init.exited)
	return s
}

func (r *run) firstFailure() string {
	for _, pod := range r.pods() {
		for _, status := range statuses(pod) {
			if end := status.State.Terminated; end != nil && end.ExitCode != 0 {
				return status.Name + ": " + end.Reason
			}
		}
	}
	return r.Status.Message
}

// discard frees the disk before the next run, so that the clean-up does not fall into its time.
func (r *run) discard() {
	_, err := kubectl("", "delete", "-n", r.namespace, "workflow/"+r.Name, "--cascade=foreground")
	require.NoError(r.t, err)
	require.NoError(r.t, os.RemoveAll(filepath.Join(state, "s3", r.namespace, r.Name)))
}

func storedSize(b *testing.B, bucket, key string) (size int64) {
	for object := range store.ListObjectsIter(b.Context(), bucket, minio.ListObjectsOptions{Prefix: key, Recursive: true}) {
		require.NoError(b, object.Err)
		size += object.Size
	}
	return size
}

// runPeer gives rclone as many requests in flight as meshwait takes, and spares it its whole-file checksums.
func (w workload) runPeer(b *testing.B, source, digest string) (s sample) {
	const setUp = `export RCLONE_CONFIG=/dev/null RCLONE_S3_PROVIDER=Minio RCLONE_S3_ENDPOINT=http://` + nodeIP + `:9000 RCLONE_S3_ACCESS_KEY_ID=labuser \
RCLONE_S3_SECRET_ACCESS_KEY=labpassword RCLONE_S3_NO_CHECK_BUCKET=true RCLONE_S3_DISABLE_CHECKSUM=true RCLONE_S3_CHUNK_SIZE=16M \
RCLONE_S3_UPLOAD_CONCURRENCY=6 RCLONE_TRANSFERS=48 RCLONE_NO_CHECK_DEST=true RCLONE_IGNORE_CHECKSUM=true
unset AWS_CA_BUNDLE; key=:s3:` + meshed + `/rclone/out
`
	save, load := `tar -C "${1%/*}" -c "${1##*/}" | pigz | rclone rcat $key`, `mkdir "$1"; rclone cat $key | pigz -d | tar -C "$1" -x`
	if w.none {
		save, load = `rclone copyto "$1" $key`, `rclone copyto --use-server-modtime $key "$1"`
	}
	timed := func(script, path string) time.Duration {
		start := time.Now()
		shell(b, setUp+script, path)
		return time.Since(start)
	}
	loaded := filepath.Join(filepath.Dir(source), "loaded")
	s.save, s.load = timed(save, source), timed(load, loaded)
	s.stored = storedSize(b, meshed, rclone)
	require.Equal(b, digest, shell(b, digestOf, loaded), "the bytes differ")
	require.NoError(b, cmp.Or(os.RemoveAll(loaded), os.RemoveAll(filepath.Join(state, "s3", meshed, rclone))))
	return s
}
