# meshwait for one template, on a cluster that otherwise runs the stock executor.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: one-template-
spec:
  entrypoint: main
  templates:
    - name: main
      metadata:
        annotations:
          config.linkerd.io/proxy-admin-shutdown: enabled # Linkerd only
      podSpecPatch: |
        initContainers:
          - name: init
            image: localhost/meshwait:dev
        containers:
          - name: wait
            image: localhost/meshwait:dev
      container:
        image: busybox
        command: [sh, -c, "echo hello | tee /tmp/greeting"]
      outputs:
        artifacts:
          - name: greeting
            path: /tmp/greeting
          - name: absent
            path: /tmp/absent
            optional: true
