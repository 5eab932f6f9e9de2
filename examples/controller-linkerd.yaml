# Linkerd: the executor's image, and the annotation that turns the proxy's shutdown endpoint on.
# Merge this into your workflow-controller-configmap, with the name that you pushed the image under.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
data:
  executor: |
    image: localhost/meshwait:dev
  # Putting the annotation on the namespace instead covers artifact GC pods too.
  workflowDefaults: |
    spec:
      podMetadata:
        annotations:
          config.linkerd.io/proxy-admin-shutdown: enabled
