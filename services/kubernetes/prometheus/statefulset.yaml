apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: linesim-prometheus
spec:
  serviceName: linesim-prometheus
  replicas: 1
  podManagementPolicy: Parallel
  template:
    spec:
      serviceAccountName: linesim-prometheus
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534 # the image's `nobody`
        runAsGroup: 65534
        fsGroup: 65534
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: prometheus
          image: prom/prometheus:v3.5.0
          args:
            - --config.file=/etc/prometheus/kubernetes.yml
            - --storage.tsdb.path=/prometheus
            - --storage.tsdb.retention.size=8GB
            - --web.listen-address=0.0.0.0:9090
          ports: [{ name: web, containerPort: 9090 }]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }
          readinessProbe:
            httpGet: { path: /-/ready, port: web }
            timeoutSeconds: 4
          livenessProbe:
            httpGet: { path: /-/healthy, port: web }
            timeoutSeconds: 4
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /prometheus }
            - { name: configuration, mountPath: /etc/prometheus, readOnly: true }
      volumes:
        - name: configuration
          configMap: { name: linesim-prometheus }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 10Gi } }
