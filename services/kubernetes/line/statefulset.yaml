# One pod holds a line, because its stages share a frame ring and Unix sockets.
# Unlike a Deployment, a StatefulSet never runs a replacement beside a terminating pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: linesim
spec:
  serviceName: linesim
  replicas: 1
  podManagementPolicy: Parallel # with OrderedReady, a pod that is not ready blocks its own fix
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: camera
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60 # the camera and the detector may each drain for 20 s
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }

      # These are sidecars. They start in this order, before the camera, and stop in the reverse
      # order, after it. So each stage runs until all that precede it in the pipeline have drained.
      # There are no CPU limits, because throttling delays frames.
      initContainers:
        - name: archive
          restartPolicy: Always
          args: [serve, archive, /settings/line.toml]
          ports: [{ name: archive, containerPort: 9414 }]
          resources:
            requests: { cpu: 200m, memory: 384Mi }
            limits: { memory: 2Gi }
          startupProbe:
            httpGet: { path: /healthz, port: archive }
            <<: &startup # 10 min, as supervisor.start_s: an empty cache means compiling and training
              { periodSeconds: 1, timeoutSeconds: 1, failureThreshold: 600 }
          readinessProbe:
            httpGet: { path: /readyz, port: archive }
            <<: &readiness { periodSeconds: 5, timeoutSeconds: 4, failureThreshold: 2 }
          livenessProbe:
            httpGet: { path: /healthz, port: archive }
            <<: &liveness # a hung process does not drain, so it gets a short grace period
              periodSeconds: 5
              timeoutSeconds: 4
              failureThreshold: 3
              terminationGracePeriodSeconds: 2
          volumeMounts:
            - &shm { name: shm, mountPath: /dev/shm }
            - &cache { name: cache, mountPath: /cache }
            - &tmp { name: tmp, mountPath: /tmp }
            - &settings { name: settings, mountPath: /settings, readOnly: true }
            - &password { name: archive-password, mountPath: /secrets/archive, readOnly: true }
          <<: &common
            image: linesim
            envFrom: [{ configMapRef: { name: linesim-environment } }]
            env:
              - name: LINESIM_LINE_NAME
                valueFrom:
                  fieldRef: { fieldPath: "metadata.labels['app.kubernetes.io/instance']" }
            terminationMessagePolicy: FallbackToLogsOnError
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: { drop: [ALL] }

        - name: classifier
          <<: *common
          restartPolicy: Always
          args: [serve, classifier, /settings/line.toml]
          ports: [{ name: classifier, containerPort: 9413 }]
          resources:
            requests: { cpu: 200m, memory: 512Mi }
            limits: { memory: 2Gi }
          startupProbe: { <<: *startup, httpGet: { path: /healthz, port: classifier } }
          readinessProbe: { <<: *readiness, httpGet: { path: /readyz, port: classifier } }
          livenessProbe: { <<: *liveness, httpGet: { path: /healthz, port: classifier } }
          volumeMounts: [*shm, *cache, *tmp, *settings, *password]

        - name: descriptor
          <<: *common
          restartPolicy: Always
          args: [serve, descriptor, /settings/line.toml]
          ports: [{ name: descriptor, containerPort: 9412 }]
          resources:
            requests: { cpu: 200m, memory: 256Mi }
            limits: { memory: 2Gi }
          startupProbe: { <<: *startup, httpGet: { path: /healthz, port: descriptor } }
          readinessProbe: { <<: *readiness, httpGet: { path: /readyz, port: descriptor } }
          livenessProbe: { <<: *liveness, httpGet: { path: /healthz, port: descriptor } }
          volumeMounts: [*shm, *cache, *tmp, *settings]

        - name: detector
          <<: *common
          restartPolicy: Always
          args: [serve, detector, /settings/line.toml]
          ports: [{ name: detector, containerPort: 9411 }]
          resources:
            requests: { cpu: 700m, memory: 512Mi }
            limits: { memory: 2Gi }
          startupProbe: { <<: *startup, httpGet: { path: /healthz, port: detector } }
          readinessProbe: { <<: *readiness, httpGet: { path: /readyz, port: detector } }
          livenessProbe: { <<: *liveness, httpGet: { path: /healthz, port: detector } }
          volumeMounts: [*shm, *cache, *tmp, *settings]

      containers:
        - name: camera
          <<: *common
          args: [serve, camera, /settings/line.toml]
          ports: [{ name: camera, containerPort: 9410 }]
          resources: # the memory includes the ring
            requests: { cpu: 600m, memory: 512Mi }
            limits: { memory: 2Gi }
          startupProbe: { <<: *startup, httpGet: { path: /healthz, port: camera } }
          readinessProbe: { <<: *readiness, httpGet: { path: /readyz, port: camera } }
          livenessProbe: { <<: *liveness, httpGet: { path: /healthz, port: camera } }
          volumeMounts: [*shm, *cache, *tmp, *settings, *password]

        - name: console
          <<: *common
          args: [serve, console, /settings/line.toml]
          ports: [{ name: console, containerPort: 9400 }]
          resources:
            requests: { cpu: 100m, memory: 384Mi }
            limits: { memory: 4Gi }
          startupProbe: { <<: *startup, httpGet: { path: /healthz, port: console } }
          livenessProbe: # a large query can delay its response
            <<: *liveness
            httpGet: { path: /healthz, port: console }
            failureThreshold: 12
          volumeMounts:
            - *shm
            - *cache
            - *tmp
            - *settings
            - *password
            - { name: console-token, mountPath: /secrets/console, readOnly: true }

      volumes:
        - name: shm # holds the ring for frames of up to 40 MiB
          emptyDir: { medium: Memory, sizeLimit: 256Mi }
        - name: cache # outlives a container; ../persistent-cache outlives the pod too
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: settings
          configMap: { name: linesim-settings }
        - name: archive-password
          secret: { secretName: linesim-archive, defaultMode: 0440 }
        - name: console-token
          secret: { secretName: linesim-console, defaultMode: 0440 }
