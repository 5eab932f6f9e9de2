package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	plugins "github.com/argoproj/argo-workflows/v3/pkg/plugins/executor"
	"github.com/argoproj/argo-workflows/v3/workflow/executor"
	"github.com/argoproj/argo-workflows/v3/workflow/executor/plugins/rpc"
	"k8s.io/client-go/kubernetes"

	"github.com/meshwait/meshwait/internal/podfs"
)

func (j *job) agent(ctx context.Context) error {
	config, namespace, err := j.restConfig()
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	executors, err := j.plugins()
	if err != nil {
		return err
	}
	return executor.NewAgentExecutor(client, client.RESTClient(), config, namespace, j.argo.Workflow, j.argo.WorkflowUID, executors).Agent(ctx)
}

func (j *job) plugins() (executors []plugins.TemplateExecutor, err error) {
	var names, addresses []string
	if err := cmp.Or(
		json.Unmarshal([]byte(cmp.Or(j.argo.PluginNames, "null")), &names),
		json.Unmarshal([]byte(cmp.Or(j.argo.PluginAddresses, "null")), &addresses),
	); err != nil || len(names) != len(addresses) {
		return nil, fmt.Errorf("ARGO_PLUGIN_NAMES and ARGO_PLUGIN_ADDRESSES are not two JSON arrays of one length")
	}
	for i, name := range names {
		file, err := j.fs.Open(podfs.TokenFile(name))
		if err != nil {
			return nil, fmt.Errorf("read the token of plugin %s: %w", name, err)
		}
		token, err := podfs.ReadAll(file, 4096)
		if err != nil {
			return nil, err
		}
		executors = append(executors, rpc.New(addresses[i], string(token)))
	}
	return executors, nil
}
