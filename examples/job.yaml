# A plain Job that waits for its mesh proxy, and stops it. The init container copies the small wrapper in.
apiVersion: batch/v1
kind: Job
metadata:
  name: meshed-job
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        config.linkerd.io/proxy-admin-shutdown: enabled # Linkerd only
    spec:
      restartPolicy: Never
      volumes:
        - name: meshwait
          emptyDir: {}
      initContainers:
        - name: meshwait
          image: localhost/meshwait:dev
          args: [install, /meshwait]
          volumeMounts:
            - {name: meshwait, mountPath: /meshwait}
      containers:
        - name: job
          image: busybox
          command: [/meshwait/meshwait, run, --, echo, hello]
          volumeMounts:
            - {name: meshwait, mountPath: /meshwait}
