package upstream

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	argoclient "github.com/argoproj/argo-workflows/v3/pkg/client/clientset/versioned/typed/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/executor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/meshwait/meshwait/internal/kube"
)

const providerName = "meshwait"

func (j *job) resource(ctx context.Context) (*wfv1.Outputs, error) {
	spec, wantsOutputs := j.Template.Resource, len(j.Template.Outputs.Parameters) > 0
	if j.Action == "delete" && (spec.SuccessCondition+spec.FailureCondition != "" || wantsOutputs) {
		return nil, errors.New("a delete action can have no successCondition, failureCondition or outputs")
	}
	config, namespace, err := j.restConfig()
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	cleanUp, err := j.retryKubectl()
	if err != nil {
		return nil, err
	}
	defer cleanUp()
	library := executor.NewExecutor(client, unreported{}, client.RESTClient(), j.argo.PodName, "", j.argo.Workflow, "", j.argo.NodeID,
		namespace, nil, *j.Template, false, time.Time{}, 0, 0)
	objectNamespace, name, link, err := library.ExecResource(j.Action, j.Path, spec.Flags)
	if err != nil || j.Action == "delete" {
		return nil, err
	}
	if err := library.WaitResource(ctx, objectNamespace, name, link); err != nil || !wantsOutputs {
		return nil, err
	}
	if err := library.SaveResourceParameters(ctx, objectNamespace, name); err != nil {
		return nil, err
	}
	library.Template.Outputs.Artifacts = nil
	return &library.Template.Outputs, nil
}

// unreported swallows the library's one report: the caller makes it.
type unreported struct {
	argoclient.WorkflowTaskResultInterface
}

func (unreported) Create(_ context.Context, r *wfv1.WorkflowTaskResult, _ metav1.CreateOptions) (*wfv1.WorkflowTaskResult, error) {
	return r, nil
}

// retryKubectl puts the library's in-process kubectl under the retry policy. That kubectl builds its own client,
// and the one way into its transport is an auth provider, named in a kubeconfig.
func (j *job) retryKubectl() (cleanUp func(), err error) {
	config, err := kubectlConfig()
	if err != nil {
		return nil, err
	}
	for _, user := range config.AuthInfos {
		if user.AuthProvider == nil && user.Exec == nil {
			user.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: providerName}
		}
	}
	if err := rest.RegisterAuthProviderPlugin(providerName, func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return provider{j}, nil
	}); err != nil {
		return nil, err
	}
	dir, err := j.fs.Scratch()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "kubeconfig")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		return nil, err
	}
	return func() { _ = os.RemoveAll(dir) }, os.Setenv(clientcmd.RecommendedConfigPathEnvVar, path)
}

// kubectlConfig is what kubectl would use by itself: KUBECONFIG if that is set, and else the pod's service account.
func kubectlConfig() (*clientcmdapi.Config, error) {
	config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	if err != nil || config.CurrentContext != "" {
		return config, err
	}
	inCluster, namespace, err := kube.Connection{}.Load()
	if err != nil {
		return nil, err
	}
	config.Clusters[providerName] = &clientcmdapi.Cluster{Server: inCluster.Host, CertificateAuthority: inCluster.CAFile}
	config.AuthInfos[providerName] = &clientcmdapi.AuthInfo{TokenFile: inCluster.BearerTokenFile}
	config.Contexts[providerName] = &clientcmdapi.Context{Cluster: providerName, AuthInfo: providerName, Namespace: namespace}
	config.CurrentContext = providerName
	return config, nil
}

type provider struct{ job *job }

func (provider) Login() error { return nil }

func (p provider) WrapTransport(next http.RoundTripper) http.RoundTripper {
	return lastWord{kube.Once{Transport: kube.Transport{Next: next, Policy: p.job.policy}}, p.job}
}

// lastWord ends the job when the policy gives up, or the library would start over and might create a second object.
type lastWord struct {
	next http.RoundTripper
	job  *job
}

func (l lastWord) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := l.next.RoundTrip(req)
	if err != nil && req.Context().Err() == nil {
		l.job.abort(err)
	}
	return res, err
}
