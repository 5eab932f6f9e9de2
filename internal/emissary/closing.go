package emissary

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/meshwait/meshwait/pkg/mesh"
)

const (
	serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount"
	// closingBudget is short because the container's exit code is waiting.
	closingBudget = 20 * time.Second
)

// closeTaskResult finalises the task result for a wait that died, with the pod's own token. The controller is meant
// to give up on it by itself, but misses that when nothing else happens in the workflow. Client-go is too large to link here.
func (e *emissary) closeTaskResult() error {
	if e.plan.Closing == nil {
		return nil
	}
	token, tokenErr := os.ReadFile(e.fs.Path(serviceAccount, "token"))
	namespace, namespaceErr := os.ReadFile(e.fs.Path(serviceAccount, "namespace"))
	ca, caErr := os.ReadFile(e.fs.Path(serviceAccount, "ca.crt"))
	if err := cmp.Or(tokenErr, namespaceErr, caErr); err != nil {
		return fmt.Errorf("finalise the task result: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := http.Client{Timeout: closingBudget / 4, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	ctx, cancel := context.WithTimeout(e.evicted, closingBudget)
	defer cancel()
	send := func(method, target, contentType string) (status int, err error) {
		req, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(e.plan.Closing))
		if err != nil {
			return 0, err
		}
		req.Header = http.Header{"Authorization": {"Bearer " + string(bytes.TrimSpace(token))}, "Content-Type": {contentType}}
		res, err := client.Do(req)
		if err != nil {
			return 0, err
		}
		if _ = res.Body.Close(); res.StatusCode >= http.StatusMultipleChoices {
			err = mesh.NewReplyError(res, nil)
		}
		return res.StatusCode, err
	}
	results := fmt.Sprintf("https://%s/apis/argoproj.io/v1alpha1/namespaces/%s/workflowtaskresults", e.argo.APIServer, url.PathEscape(string(namespace)))
	return e.sidecars.Policy(e.argo).Do(ctx, "finalise the task result", func() error {
		status, err := send(http.MethodPost, results, "application/json")
		if status == http.StatusConflict {
			_, err = send(http.MethodPatch, results+"/"+url.PathEscape(e.argo.NodeID), "application/merge-patch+json")
		}
		return err
	})
}
