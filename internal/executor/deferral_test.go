package executor

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestGuessKind(t *testing.T) {
	for want, artifacts := range map[string][]string{
		"file": {
			"{path: /tmp/message, s3: {key: a/out.tgz}}", "{path: /job/in.txt, s3: {key: a/out.tgz}}", "{path: /src/main.c, s3: {key: out.tgz}}",
			"{path: /job/in, s3: {key: data/rows.csv}}", "{path: /bin/kubectl, http: {url: 'https://host.invalid/kubectl?x=.tgz'}}",
			"{path: /job/in, archive: {none: {}}, s3: {key: out.tgz}}",
		},
		"directory": {
			"{path: /job/in, s3: {key: a/out.tgz}}", "{path: /tmp/data.d, s3: {key: a/out.tgz}}", "{path: /root/.cache, s3: {key: out.tgz}}",
			"{path: /opt/model-1.2, s3: {key: out.tgz}}", "{path: /tmp/src, git: {repo: r}}", "{path: /tmp/in, s3: {key: data/}}",
			"{path: /job/in, http: {url: 'https://host.invalid/a.tar.gz'}}", "{path: /job/in, s3: {key: data}}",
		},
	} {
		for _, text := range artifacts {
			var artifact wfv1.Artifact
			require.NoError(t, yaml.UnmarshalStrict([]byte(text), &artifact))
			require.Equal(t, want, guessKind(&artifact), text)
		}
	}
}
