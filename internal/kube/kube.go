// Package kube talks to the API server under the retry policy.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // A kubeconfig may name one.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/meshwait/meshwait/internal/cli"
	"github.com/meshwait/meshwait/pkg/mesh"
	"github.com/meshwait/meshwait/pkg/retry"
)

// Connection is kubectl's connection flags.
type Connection struct {
	Kubeconfig string
	Overrides  clientcmd.ConfigOverrides
}

// Bind declares the flags.
func (c *Connection) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "Path to a kubeconfig file; not needed in a pod")
	clientcmd.BindOverrideFlags(&c.Overrides, flags, clientcmd.RecommendedConfigOverrideFlags(""))
}

// Load returns the client configuration, with no retries yet, and its namespace.
func (c Connection) Load() (*rest.Config, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.Overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, "", fmt.Errorf("configure the Kubernetes client (is a service account token mounted?): %w", err)
	}
	namespace, _, err := loader.Namespace()
	config.UserAgent = "meshwait/" + cli.Version()
	config.NextProtos = []string{"http/1.1"} // A request that times out then takes its dead connection with it.
	return config, namespace, err
}

// Client reads and writes Argo's resources in one namespace. It leaves out the generated clientsets,
// whose schemes every pod would pay for at start-up.
type Client struct {
	// Address is the server's host:port.
	Address   string
	Namespace string

	rest *rest.RESTClient
}

// NewClient makes a client without touching the network.
func NewClient(connection Connection, policy retry.Policy) (*Client, error) {
	config, namespace, err := connection.Load()
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.APIPath, config.GroupVersion = "/apis", &schema.GroupVersion{Group: "argoproj.io", Version: "v1alpha1"}
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return Transport{Next: next, Policy: policy} })
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Client{Address: mesh.Address(client.Get().URL().String()), Namespace: namespace, rest: client}, nil
}

// Close drops idle connections.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.rest.Client.Transport) }

// Get returns an object's JSON.
func (c *Client) Get(ctx context.Context, resource, name string) (json.RawMessage, error) {
	return c.do(ctx, c.rest.Get().Resource(resource).Name(name))
}

// List returns the JSON of the objects that a label selector matches.
func (c *Client) List(ctx context.Context, resource, selector string) (json.RawMessage, error) {
	return c.do(ctx, c.rest.Get().Resource(resource).Param("labelSelector", selector))
}

// Create returns the new object's JSON.
func (c *Client) Create(ctx context.Context, resource string, body []byte) (json.RawMessage, error) {
	return c.do(ctx, c.rest.Post().Resource(resource).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
}

// Patch applies a merge patch, and returns the object's JSON.
func (c *Client) Patch(ctx context.Context, resource, name string, patch []byte, subresource ...string) (json.RawMessage, error) {
	return c.do(ctx, c.rest.Patch(types.MergePatchType).Resource(resource).Name(name).SubResource(subresource...).Body(patch))
}

func (c *Client) do(ctx context.Context, request *rest.Request) (json.RawMessage, error) {
	result := request.Namespace(c.Namespace).MaxRetries(0).Do(ctx)
	if err := result.Error(); err != nil {
		if inRequest, ok := err.(*url.Error); ok { //nolint:errorlint // Only the outermost layer, which repeats the URL.
			err = inRequest.Err
		}
		return nil, err
	}
	return result.Raw()
}
