apiVersion: v1
kind: Service
metadata:
  name: linesim-prometheus
spec:
  ports: [{ name: web, port: 9090, targetPort: web }]
