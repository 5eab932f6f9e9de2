# Optional. The executor may not read its own pod, so pod annotations reach it only through the downward API.
# A variable whose annotation is absent is empty, and counts as unset. Keep the lines that you need.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
data:
  executor: |
    image: localhost/meshwait:dev
    env:
      # A default for the cluster.
      - {name: MESHWAIT_READY_TIMEOUT, value: 2m}
      # Settings that a workflow may override with spec.podMetadata.annotations.
      - name: MESHWAIT_POD_READY_TIMEOUT
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['meshwait.io/ready-timeout']"}}
      - name: MESHWAIT_POD_SIDECARS
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['meshwait.io/sidecars']"}}
      # What the injectors leave behind.
      - name: MESHWAIT_POD_SIDECAR_ISTIO_IO_STATUS
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['sidecar.istio.io/status']"}}
      - name: MESHWAIT_POD_STATUS_SIDECAR_ISTIO_IO_PORT
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['status.sidecar.istio.io/port']"}}
      - name: MESHWAIT_POD_LINKERD_IO_PROXY_VERSION
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkerd.io/proxy-version']"}}
      - name: MESHWAIT_POD_CONFIG_LINKERD_IO_ADMIN_PORT
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['config.linkerd.io/admin-port']"}}
      - name: MESHWAIT_POD_KUMA_IO_SIDECAR_INJECTED
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['kuma.io/sidecar-injected']"}}
      - name: MESHWAIT_POD_CONSUL_HASHICORP_COM_CONNECT_INJECT_STATUS
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['consul.hashicorp.com/connect-inject-status']"}}
      - name: MESHWAIT_POD_DAPR_IO_SIDECAR_INJECTED
        valueFrom: {fieldRef: {fieldPath: "metadata.labels['dapr.io/sidecar-injected']"}}
      - name: MESHWAIT_POD_VAULT_HASHICORP_COM_AGENT_INJECT_STATUS
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vault.hashicorp.com/agent-inject-status']"}}
      - name: MESHWAIT_POD_VAULT_HASHICORP_COM_AGENT_CACHE_LISTENER_PORT
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vault.hashicorp.com/agent-cache-listener-port']"}}
      - name: MESHWAIT_POD_VAULT_HASHICORP_COM_AGENT_ENABLE_QUIT
        valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vault.hashicorp.com/agent-enable-quit']"}}
