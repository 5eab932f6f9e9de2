# On stop, terminate, a workflow's deadline or a daemon's end, the controller signals the proxy together with
# the step. These annotations make that signal a no-op, so that meshwait can save first and stop the proxy itself.
# Put them in workflowDefaults to cover every workflow.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: keep-controller-off-proxy-
spec:
  entrypoint: main
  podMetadata:
    annotations:
      workflows.argoproj.io/kill-cmd-istio-proxy: '["/usr/local/bin/pilot-agent", "version"]'
      workflows.argoproj.io/kill-cmd-linkerd-proxy: '["/usr/lib/linkerd/linkerd-await", "--version"]'
      config.linkerd.io/proxy-admin-shutdown: enabled
  templates:
    - name: main
      container:
        image: busybox
        command: [sh, -c, "head -c 20000000 /dev/urandom > /tmp/out; sha256sum /tmp/out; sleep 600"]
      outputs:
        artifacts:
          - name: out
            path: /tmp/out
