apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: linesim-postgres
spec:
  serviceName: linesim-postgres
  replicas: 1
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # the image's `postgres`
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          image: postgres:18.6
          args: [-c, max_connections=300, -c, shared_buffers=512MB]
          env:
            - { name: POSTGRES_PASSWORD_FILE, value: /secrets/postgres/password }
            # The default trusts loopback, which `kubectl port-forward` connects from.
            - { name: POSTGRES_INITDB_ARGS, value: --auth-host=scram-sha-256 }
            - { name: ARCHIVE_PASSWORD_FILE, value: /secrets/archive/password }
          ports: [{ name: postgres, containerPort: 5432 }]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 4Gi }
          # Over TCP, on which the temporary server that initializes the volume does not listen.
          readinessProbe:
            exec: { command: [pg_isready, --host=127.0.0.1] }
            periodSeconds: 2
            timeoutSeconds: 5
          # There is no liveness probe: the server restarts its own processes after a crash, and a
          # kill would only make it begin its recovery again.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql }
            - { name: sockets, mountPath: /var/run/postgresql }
            - { name: shm, mountPath: /dev/shm }
            - { name: tmp, mountPath: /tmp }
            - { name: init, mountPath: /docker-entrypoint-initdb.d, readOnly: true }
            - { name: postgres-password, mountPath: /secrets/postgres, readOnly: true }
            - { name: archive-password, mountPath: /secrets/archive, readOnly: true }
      volumes:
        - name: sockets
          emptyDir: {}
        - name: shm # for parallel queries
          emptyDir: { medium: Memory, sizeLimit: 256Mi }
        - name: tmp
          emptyDir: {}
        - name: init
          configMap: { name: linesim-postgres-init }
        - name: postgres-password
          secret: { secretName: linesim-postgres, defaultMode: 0440 }
        - name: archive-password
          secret: { secretName: linesim-archive, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 200Gi } }
