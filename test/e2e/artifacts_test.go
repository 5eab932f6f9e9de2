//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/meshwait/meshwait/test/standin"
)

// executorPatch puts one template on the given executor, whatever the namespace has.
func executorPatch(image string) string {
	return fmt.Sprintf(`podSpecPatch: '{initContainers: [{name: init, image: %q}], containers: [{name: wait, image: %[1]q}]}'`, image)
}

// Each executor writes one tree in every way, and the other reads it.
func TestArtifactsCrossExecutors(t *testing.T) {
	t.Parallel()
	const (
		build = `for top in /tmp/tar /tmp/none /tmp/zip /work/tar /work/none /work/zip; do mkdir -p $top/sub $top/void; cd $top; echo 1 > 'sub/a b+%#?é'
: > empty; echo 2 > run; chmod 755 run; ln run hard; d=$(printf '%0120d/%0120d' 1 2); mkdir -p $d; echo 3 > $d/deep; done
for top in /tmp/tar /work/tar; do ln -s run $top/link; ln -s gone $top/dangling; done; echo 4 > /tmp/file; echo 4 > /tmp/single`
		list = `cd /in; for top in */; do (cd $top; find . -type f | sort | while read -r f; do echo "$top $(echo $f | tail -c 14) $(cat "$f")"; done); done
for top in tar volume-tar; do test -d $top/void; test -x $top/run; test -L $top/link; test -L $top/dangling; done; cat /file /single`
	)
	var outputs, inputs, arguments, want string
	for _, name := range []string{"none", "tar", "volume-none", "volume-tar", "volume-zip", "zip"} {
		strategy, onVolume := strings.CutPrefix(name, "volume-")
		outputs += fmt.Sprintf("{name: %s, path: %s/%s, archive: {%[3]s: {}}, s3: {key: '{{workflow.name}}/%[1]s'}}, ",
			name, map[bool]string{false: "/tmp", true: "/work"}[onVolume], strategy)
		inputs += fmt.Sprintf("{name: %s, path: /in/%[1]s}, ", name)
		arguments += fmt.Sprintf("{name: %s, from: '{{steps.write.outputs.artifacts.%[1]s}}'}, ", name)
		for _, file := range []string{"00000002/deep 3", "./empty ", "./hard 2", "./run 2", "sub/a b+%#?é 1"} {
			want += name + "/ " + file + "\n"
		}
	}
	for writer, reader := range map[string]string{stockImage: ourImage, ourImage: stockImage} {
		t.Run("from "+filepath.Base(writer), func(t *testing.T) {
			t.Parallel()
			r := submitTo(t, stock, world{}, parse(t, fmt.Sprintf(`templates:
- name: both
  steps:
  - [{name: write, template: write}]
  - - name: read
      template: read
      arguments: {artifacts: [%s{name: file, from: '{{steps.write.outputs.artifacts.file}}'}, {name: single, from: '{{steps.write.outputs.artifacts.single}}'}]}
- name: write
  %s
  volumes: [{name: work, emptyDir: {}}]
  outputs: {artifacts: [%s{name: file, path: /tmp/file, archive: {none: {}}}, {name: single, path: /tmp/single}]}
  script: {image: $BOX, command: [sh, -e], source: %q, volumeMounts: [{name: work, mountPath: /work}]}
- name: read
  %s
  inputs: {artifacts: [%s{name: file, path: /file}, {name: single, path: /single}]}
  script: {image: $BOX, command: [sh, -e], source: %q}`, arguments, executorPatch(writer), outputs, build, executorPatch(reader), inputs, list))).succeeds()
			require.Equal(t, want+"4\n4\n", r.step("read").storedLog())
		})
	}
}

// throughStore is a workflow that saves a file at a location and reads it back. Patch goes on both templates.
func throughStore(location, patch string) string {
	return fmt.Sprintf(`templates:
- name: both
  steps: [[{name: write, template: write}], [{name: read, template: read}]]
- name: write
  outputs: {artifacts: [{name: out, path: /tmp/out, %s}]}
  container: {image: $BOX, command: [sh, -c, "mkdir /tmp/out; echo stored > /tmp/out/f"]}
  %s
- name: read
  inputs: {artifacts: [{name: in, path: /in, %[1]s}]}
  container: {image: $BOX, command: [cat, /in/f]}
  %[2]s`, location, patch)
}

func executorEnv(pairs ...string) string {
	var env string
	for i := 0; i < len(pairs); i += 2 {
		env += fmt.Sprintf("{name: %s, value: %q}, ", pairs[i], pairs[i+1])
	}
	return fmt.Sprintf(`podSpecPatch: '{initContainers: [{name: init, env: [%s]}], containers: [{name: wait, env: [%[1]s]}]}'`, env)
}

func TestArtifactsHTTPAndArtifactory(t *testing.T) {
	t.Parallel()
	const user, password = "usernameSecret: {name: s3, key: user}", "passwordSecret: {name: s3, key: password}"
	for driver, location := range map[string]string{
		"http":        "http: {url: %q, auth: {basicAuth: {" + user + ", " + password + "}}}",
		"artifactory": "artifactory: {url: %q, " + user + ", " + password + "}",
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int32
			var stored atomic.Pointer[[]byte]
			url := serve(t, standin.Inject(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch name, secret, _ := r.BasicAuth(); {
				case name+secret != "labuserlabpassword":
					w.WriteHeader(http.StatusUnauthorized)
				case r.Method == http.MethodPut:
					data, _ := io.ReadAll(r.Body)
					stored.Store(&data)
				default:
					_, _ = w.Write(*stored.Load())
				}
			}), func(*http.Request) standin.Fault {
				return []standin.Fault{nil, standin.Unavailable, standin.Stall, standin.Truncate}[requests.Add(1)%4]
			}))
			r := submit(t, hostile, throughStore(fmt.Sprintf(location, url+"/out.tgz?signature=hidden"), executorEnv("MESHWAIT_STALL_TIMEOUT", "3s"))).succeeds().proxyQuit()
			require.Equal(t, "stored\n", r.step("read").storedLog())
			require.GreaterOrEqual(t, requests.Load(), int32(8), "each direction meets three faults")
			require.NotContains(t, r.step("write").log("wait")+r.step("read").log("init"), "hidden")
		})
	}
}

func gitServer(t *testing.T) string {
	dir := t.TempDir()
	output, err := exec.Command("sh", "-ec", `cd "$0"; git init -q -b trunk repo; cd repo; echo cloned > f; git add f
git -c user.name=test -c user.email=test@lab.local commit -qm first`, dir).CombinedOutput()
	require.NoError(t, err, string(output))
	git, err := exec.LookPath("git")
	require.NoError(t, err)
	return serve(t, &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}) + "/repo"
}

func TestArtifactsGitRawAndOptional(t *testing.T) {
	t.Parallel()
	put(t, subject, "sub/dir/f", "subpath\n")
	s := submit(t, world{}, `templates:
- name: outer
  inputs: {artifacts: [{name: dir, s3: {key: sub}}]}
  steps: [[{name: main, template: main, arguments: {artifacts: [{name: part, from: "{{inputs.artifacts.dir}}", subPath: dir/f}]}}]]
- name: main
  inputs:
    artifacts:
    - {name: git, path: /git, git: {repo: "`+gitServer(t)+`", revision: trunk}}
    - {name: raw, path: /raw, raw: {data: "inline\n"}}
    - {name: absent, path: /absent, optional: true, http: {url: "`+serve(t, http.NotFoundHandler())+`"}}
    - {name: part, path: /part}
  container: {image: $BOX, command: [sh, -ec, "cat /git/f /raw /part; ls /absent"]}`).succeeds().step("main")
	require.Equal(t, "cloned\ninline\nsubpath\n", s.storedLog())
}

// emulator starts a program that test/cluster/emulators.sh installs, and waits for its port.
func emulator(t *testing.T, port string, env []string, program string, args ...string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed; run test/cluster/emulators.sh", program)
	}
	daemon(t, env, program, args...)
	awaitPort(t, port)
}

func awaitPort(t *testing.T, port string) {
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", nodeIP+":"+port)
		return err == nil && conn.Close() == nil
	}, patience, 200*time.Millisecond)
}

func TestArtifactsGCS(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(data, "bucket"), 0o755))
	const address = nodeIP + ":4443"
	emulator(t, "4443", nil, "fake-gcs-server", "-scheme", "http", "-host", nodeIP, "-backend", "memory", "-data", data, "-public-host", address, "-external-url", "http://"+address)
	r := submit(t, hostile, throughStore("gcs: {bucket: bucket, key: out.tgz}", executorEnv("STORAGE_EMULATOR_HOST", address, "GCE_METADATA_HOST", address)))
	require.Equal(t, "stored\n", r.succeeds().proxyQuit().step("read").storedLog())
}

func TestArtifactsAzure(t *testing.T) {
	t.Parallel()
	key := base64.StdEncoding.EncodeToString([]byte("a key for the emulator"))
	emulator(t, "10000", []string{"AZURITE_ACCOUNTS=lab:" + key}, "azurite-blob", "--blobHost", nodeIP, "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck")
	const endpoint = "http://" + nodeIP + ":10000/lab"
	credential, err := container.NewSharedKeyCredential("lab", key)
	require.NoError(t, err)
	box, err := container.NewClientWithSharedKeyCredential(endpoint+"/box", credential, nil)
	require.NoError(t, err)
	_, err = box.Create(t.Context(), nil)
	require.NoError(t, err)
	apply(t, subject, `{apiVersion: v1, kind: Secret, metadata: {name: azure}, stringData: {key: "`+key+`"}}`)
	r := submit(t, hostile, "hostAliases: [{ip: "+nodeIP+", hostnames: [lab.blob.test]}]\n"+ // The driver takes the account from the host's name.
		throughStore(`azure: {endpoint: "http://lab.blob.test:10000", container: box, blob: out.tgz, accountKeySecret: {name: azure, key: key}}`, ""))
	require.Equal(t, "stored\n", r.succeeds().proxyQuit().step("read").storedLog())
}

// One MinIO with TLS and a KMS key serves every encryption case.
func TestArtifactsS3Fields(t *testing.T) {
	t.Parallel()
	certs := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(state, "pki/cert.pem"), filepath.Join(certs, "public.crt")))
	require.NoError(t, os.Symlink(filepath.Join(state, "pki/key.pem"), filepath.Join(certs, "private.key")))
	startMinIO(t, t.TempDir(), 9200, []string{"MINIO_KMS_SECRET_KEY=lab-key:" + base64.StdEncoding.EncodeToString(make([]byte, 32))}, "--certs-dir", certs)
	awaitPort(t, "9200")
	ca, err := os.ReadFile(filepath.Join(state, "pki/cert.pem"))
	require.NoError(t, err)
	apply(t, stock, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {ca: %q, password: "untrimmed\n"}}`, ca))
	client, err := minio.New(nodeIP+":9200", &minio.Options{
		Secure: true, Creds: credentials.NewStaticV4("labuser", "labpassword", ""),
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
	})
	require.NoError(t, err)
	for bucket, c := range map[string]struct{ options, header, writer, reader string }{
		"sse-s3":         {"", "AES256", ourImage, stockImage},
		"sse-kms":        {`kmsKeyId: lab-key, kmsEncryptionContext: '{"a":"b"}'`, "aws:kms", ourImage, stockImage},
		"sse-c-to-stock": {"serverSideCustomerKeySecret: {name: tls, key: password}", "", ourImage, stockImage},
		"sse-c-to-ours":  {"serverSideCustomerKeySecret: {name: tls, key: password}", "", stockImage, ourImage},
	} {
		t.Run(bucket, func(t *testing.T) {
			t.Parallel()
			s3 := fmt.Sprintf(`s3: {endpoint: "%s:9200", bucket: %s, key: out, caSecret: {name: tls, key: ca}, createBucketIfNotPresent: {objectLocking: true},
    accessKeySecret: {name: s3, key: user}, secretKeySecret: {name: s3, key: password}, encryptionOptions: {enableEncryption: true, %s}}`, nodeIP, bucket, c.options)
			wf := parse(t, strings.Replace(throughStore(s3, ""), "echo stored", "head -c 20000000 /dev/urandom > /tmp/out/big; echo stored", 1))
			for i, image := range []string{c.writer, c.reader} {
				wf.Spec.Templates[i+1].PodSpecPatch = strings.Trim(strings.TrimPrefix(executorPatch(image), "podSpecPatch: "), "'")
			}
			require.Equal(t, "stored\n", submitTo(t, stock, world{}, wf).succeeds().step("read").storedLog())
			info, err := client.StatObject(t.Context(), bucket, "out", minio.StatObjectOptions{})
			if c.header == "" {
				require.Error(t, err, "it cannot be read without the key")
				return
			}
			require.NoError(t, err)
			require.Equal(t, [2]string{c.header, "application/gzip"}, [2]string{info.Metadata.Get("X-Amz-Server-Side-Encryption"), info.ContentType})
			locking, _, _, _, err := client.GetObjectLockConfig(t.Context(), bucket)
			require.NoError(t, err)
			require.Equal(t, "Enabled", locking)
		})
	}
}

func TestArtifactsWrongPasswordIsInTheMessage(t *testing.T) {
	t.Parallel()
	wrong := strings.Replace(location("denied"), "key: password", "key: user", 1)
	s := submit(t, hostile, throughStore("s3: "+wrong, "")).ends(wfv1.WorkflowFailed).proxyQuit().step("write")
	require.Contains(t, s.node.Message, "SignatureDoesNotMatch")
	require.NotContains(t, s.log("wait"), "trying again")
}
