package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	argoerrors "github.com/argoproj/argo-workflows/v3/errors"
	drivers "github.com/argoproj/argo-workflows/v3/workflow/artifacts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/meshwait/meshwait/internal/bridge"
	"github.com/meshwait/meshwait/pkg/retry"
)

var errStalled = retry.Mark(errors.New("the transfer stalled"), retry.Transient)

// The drivers flatten most causes into text, so text is what there is to go by.
var transientText = regexp.MustCompile(`connection (refused|reset)|broken pipe|\bEOF\b|i/o timeout|handshake timeout|` +
	`network is unreachable|no route to host|server closed idle connection|` +
	`(reason: |status code: |RESPONSE |googleapi: Error |response code |StatusCode=)(408|429|50[02-9])\b`)

func failure(err error) bridge.Reply {
	text := err.Error()
	reply := bridge.Reply{
		Error: text, Class: retry.Classify(err), Stalled: errors.Is(err, errStalled),
		NotFound: argoerrors.IsCode(argoerrors.CodeNotFound, err), Refused: strings.Contains(text, "connection refused"),
	}
	if reply.Class == retry.Rejected && !reply.NotFound && transientText.MatchString(text) {
		reply.Class = retry.Transient
	}
	return reply
}

func (j *job) drive(ctx context.Context) ([]string, error) {
	go j.watchForStall()
	driver, err := drivers.NewDriver(ctx, j.Artifact, j)
	if err != nil {
		return nil, err
	}
	switch j.Verb {
	case bridge.Load:
		return nil, driver.Load(j.Artifact, j.Path)
	case bridge.Save:
		return nil, driver.Save(j.Path, j.Artifact)
	case bridge.List:
		return driver.ListObjects(j.Artifact)
	case bridge.Delete:
		return nil, driver.Delete(j.Artifact)
	default:
		return nil, fmt.Errorf("unknown request %q", j.Verb)
	}
}

// watchForStall stands in for the timeouts that several drivers lack, by the bytes that this process reads and writes.
func (j *job) watchForStall() {
	const noise = 1024 // Our own reading, and the runtime's.
	var before int64
	for {
		var read, written int64
		stats, _ := os.ReadFile("/proc/self/io")
		if _, err := fmt.Sscanf(string(stats), "rchar: %d\nwchar: %d", &read, &written); err != nil {
			return
		}
		if before != 0 && read+written-before < noise {
			j.abort(fmt.Errorf("%w for %s", errStalled, j.Stall))
		}
		before = read + written
		time.Sleep(j.Stall)
	}
}

// GetSecret gives a driver a mounted secret.
func (j *job) GetSecret(_ context.Context, name, key string) (string, error) {
	data, err := j.fs.Secret(name, key)
	return string(data), err
}

// GetConfigMapKey gives the HDFS driver its Kerberos configuration.
func (j *job) GetConfigMapKey(ctx context.Context, name, key string) (string, error) {
	config, namespace, err := j.restConfig()
	if err != nil {
		return "", err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	configMap, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	value, ok := configMap.Data[key]
	if !ok {
		return "", fmt.Errorf("configmap %s has no key %q", name, key)
	}
	return value, nil
}
