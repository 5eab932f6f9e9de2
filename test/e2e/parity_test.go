//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/meshwait/meshwait/test/rig"
	"github.com/meshwait/meshwait/test/standin"
)

var (
	fullParity = flag.Bool("parity.full", false, "run all of Argo's examples that can run, not the short cut")
	shortCut   = []string{"artifact-disable-archive", "output-parameter", "exit-code-output-variable", "container-set-template/graph-workflow"}
)

const parityImage = "lab.local/parity:1"

var (
	imageField = regexp.MustCompile(`"image":"([^"]*)"`)
	// shellImage matches the images whose commands busybox, bash and Argo's argosay script can run.
	shellImage = regexp.MustCompile(`^(busybox|alpine|debian|ubuntu|argoproj/argosay)(:.*)?$`)
	// unrunnable gives the reason for leaving out a workflow whose JSON matches.
	unrunnable = map[string]*regexp.Regexp{
		"it needs a host outside the cluster":     regexp.MustCompile(`"(url|repo|endpoint|addresses)":|"gcs":|\b(curl|apk|wget) `),
		"it waits for a person":                   regexp.MustCompile(`"suspend":\{\}`),
		"it needs a node of another kind":         regexp.MustCompile(`"nodeSelector"`),
		"it needs a database":                     regexp.MustCompile(`"database":`),
		"its result is random":                    regexp.MustCompile(`RANDOM|urandom`),
		"it needs objects that are made by hand":  regexp.MustCompile(`"(persistentVolumeClaim|artifactRepositoryRef|clusterScope)"`),
		"it deletes itself or its pods":           regexp.MustCompile(`"(ttlStrategy|podGC|artifactGC)"`),
		"it makes pods that are not its own":      regexp.MustCompile(`kind: (Workflow|Job|StatefulSet|TFJob)`),
		"it only paces many long, identical pods": regexp.MustCompile(`sleep [2-9]\d|"parallelism".*sleep 10`),
	}
	leftOut = map[string]string{
		"data-transformations":               "it makes a pod for every log in the bucket, and the stock executor fails on its key-only source",
		"cron-backfill":                      "it makes workflows that are not its own",
		"loops-sequence":                     "it makes two dozen identical pods",
		"synchronization-tmpl-level":         "it only paces identical pods",
		"synchronization-tmpl-level-legacy":  "it only paces identical pods",
		"dag-task-level-timeout":             "its result depends on how quickly its pods start",
		"forever":                            "it never ends",
		"pod-spec-from-previous-step":        "it asks for more CPU than the node has",
		"workflow-template/retry-with-steps": "its template needs Python",
	}
)

// TestParity runs Argo's own examples under the stock executor, meshwait, and meshwait in a late mesh, and compares the results.
func TestParity(t *testing.T) {
	workflows := loadExamples(t, filepath.Join(os.Getenv("ARGO_SOURCE"), "examples"))
	var ran atomic.Int32
	t.Cleanup(func() {
		t.Logf("%d workflows were compared", ran.Load())
		if *fullParity && !strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
			require.GreaterOrEqual(t, ran.Load(), int32(80))
		}
	})
	late := world{Mesh: standin.Mesh{Flavour: standin.Linkerd, Delay: 2 * time.Second, NoShell: true, NamespaceShutdown: true}}
	for _, name := range slices.Sorted(maps.Keys(workflows)) {
		if !*fullParity && !slices.Contains(shortCut, name) {
			continue
		}
		t.Run(strings.ReplaceAll(name, "/", "."), func(t *testing.T) {
			wf, reason := adapt(name, workflows[name])
			if reason != "" {
				t.Skip("left out: ", reason)
			}
			if !bytes.Contains(workflows[name], []byte("activeDeadlineSeconds")) { // On a busy node it would pass before the pod starts.
				t.Parallel()
			}
			addVolumes(t, 3*len(wf.Spec.VolumeClaimTemplates))
			runs := []*run{submitTo(t, stock, world{}, wf.DeepCopy()), submitTo(t, meshwait, world{}, wf.DeepCopy()), submitTo(t, meshed, late, wf.DeepCopy())}
			var results []map[string]string
			for _, r := range runs {
				r.patience, r.pollEvery = 10*time.Minute, 1500*time.Millisecond
				results = append(results, r.completes().result())
			}
			require.NotEmpty(t, runs[0].Status.Nodes, "the controller refused it: %s", runs[0].Status.Message)
			assert.Equal(t, results[0], results[1], "stock against meshwait")
			assert.Equal(t, results[0], results[2], "stock against meshwait in a mesh")
			ran.Add(1)
		})
	}
}

func swapImages(document []byte) (swapped []byte, foreign string) {
	return imageField.ReplaceAllFunc(document, func(field []byte) []byte {
		if image := string(imageField.FindSubmatch(field)[1]); !shellImage.MatchString(image) {
			foreign = image
		}
		return []byte(`"image":"` + parityImage + `"`)
	}), foreign
}

// loadExamples returns each example workflow as JSON, and applies the templates and configmaps that they refer to.
func loadExamples(t *testing.T, dir string) map[string][]byte {
	workflows := map[string][]byte{}
	support := []string{
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"my-config"},"data":{"workflow":"2","template":"2"}}`,
		`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"my-secret"},"stringData":{"mypassword":"example"}}`,
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		name, isYAML := strings.CutSuffix(strings.TrimPrefix(path, dir+"/"), ".yaml")
		if err != nil || !isYAML {
			return err
		}
		data, err := os.ReadFile(path)
		for reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); err == nil; {
			var document []byte
			var object struct{ Kind string }
			if document, err = reader.Read(); err == nil {
				document, err = yaml.YAMLToJSON(document)
			}
			if err != nil || yaml.Unmarshal(document, &object) != nil {
				continue
			}
			if object.Kind == "Workflow" {
				workflows[name] = document
			} else if object.Kind == "ConfigMap" || (object.Kind == "WorkflowTemplate" && strings.HasPrefix(name, "workflow-template/")) {
				document, _ = swapImages(document)
				support = append(support, string(document))
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}))
	for _, namespace := range []string{stock, meshwait, meshed} {
		apply(t, namespace, strings.Join(support, "\n"))
	}
	return workflows
}

// adapt makes an example fit the cluster, or says why it cannot.
func adapt(name string, document []byte) (wf *wfv1.Workflow, reason string) {
	if reason := leftOut[name]; reason != "" {
		return nil, reason
	}
	for _, reason := range slices.Sorted(maps.Keys(unrunnable)) {
		if unrunnable[reason].Match(document) {
			return nil, reason
		}
	}
	document, foreign := swapImages(document)
	if foreign != "" {
		return nil, "busybox cannot stand in for " + foreign
	}
	if err := yaml.Unmarshal(document, &wf); err != nil {
		return nil, err.Error()
	}
	wf.Name, wf.GenerateName, wf.Namespace = strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-"), "", ""
	wf.Name = strings.Trim(wf.Name[max(0, len(wf.Name)-44):], "-") + "-" + parityRun
	wf.Spec.ServiceAccountName = "admin"
	for i := range wf.Spec.Templates {
		addEntrypoints(&wf.Spec.Templates[i])
	}
	return wf, ""
}

var parityRun = fmt.Sprintf("%x", time.Now().Unix()%0x10000)

// addEntrypoints names argosay's entry point, which the controller would otherwise ask a registry for.
func addEntrypoints(template *wfv1.Template) {
	if c := template.Container; c != nil && len(c.Command) == 0 {
		c.Command = []string{"/argosay"}
	}
	if set := template.ContainerSet; set != nil {
		for i := range set.Containers {
			if len(set.Containers[i].Command) == 0 {
				set.Containers[i].Command = []string{"/argosay"}
			}
		}
	}
	var inline []*wfv1.Template
	for _, group := range template.Steps {
		for _, step := range group.Steps {
			inline = append(inline, step.Inline)
		}
	}
	if template.DAG != nil {
		for _, task := range template.DAG.Tasks {
			inline = append(inline, task.Inline)
		}
	}
	for _, template := range inline {
		if template != nil {
			addEntrypoints(template)
		}
	}
}

// varying matches what differs between any two runs: times, UIDs, and pod addresses.
var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ][\d:.]+Z?|\w{3} \w{3} +\d+ [\d:]{8} UTC \d{4}|\w{3} +\d+ \d\d:\d\d|` +
	`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+\.\d{6}|10\.88\.\d+\.\d+`)

// result flattens what a user would see of a run.
func (r *run) result() map[string]string {
	result := map[string]string{"phase": string(r.Status.Phase)}
	add := func(prefix string, outputs *wfv1.Outputs, isResource bool) {
		if outputs == nil {
			return
		}
		for key, value := range map[string]*string{" exit code": outputs.ExitCode, " result": outputs.Result} {
			if value != nil {
				result[prefix+key] = *value
			}
		}
		for _, parameter := range outputs.Parameters {
			result[prefix+" parameter "+parameter.Name] = parameter.GetValue()
		}
		for _, artifact := range outputs.Artifacts {
			if artifact.S3 == nil {
				continue
			}
			result[prefix+" artifact "+artifact.Name] = artifact.S3.Key
			if !isResource { // That log is the executor's own.
				maps.Copy(result, r.unpacked(artifact.S3.Key))
			}
		}
	}
	add("workflow", r.Status.Outputs, false)
	for _, node := range r.Status.Nodes {
		result[node.Name+" phase"] = string(node.Phase)
		template := r.GetTemplateByName(node.TemplateName)
		add(node.Name, node.Outputs, template != nil && template.Resource != nil)
	}
	for key, value := range result {
		result[key] = varying.ReplaceAllString(value, "…")
	}
	return result
}

func (r *run) unpacked(key string) map[string]string {
	contents := map[string]string{}
	for object := range store.ListObjectsIter(r.t.Context(), r.namespace, minio.ListObjectsOptions{Prefix: key, Recursive: true}) {
		require.NoError(r.t, object.Err)
		data := r.object(object.Key)
		files, err := rig.Untar(data)
		if err != nil {
			files, err = rig.Unzip(data)
		}
		if err != nil {
			files = map[string]string{"": string(data)}
		}
		for name, content := range files {
			// A shell's trace goes to stderr in pieces, which either executor mixes into stdout in no fixed order.
			if strings.HasSuffix(object.Key, ".log") && strings.Contains(content, "+") {
				content = strings.Join(slices.Sorted(strings.SplitSeq(varying.ReplaceAllString(content, "…"), "")), "")
			}
			contents[object.Key+" holds "+name] = content
		}
	}
	return contents
}
