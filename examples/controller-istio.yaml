# Istio, or no mesh at all: the executor's image is the only change.
# Merge this into your workflow-controller-configmap, with the name that you pushed the image under.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
data:
  executor: |
    image: localhost/meshwait:dev
