apiVersion: v1
kind: Service
metadata:
  name: linesim
spec:
  publishNotReadyAddresses: true # operators need the console most when a stage has failed
  ports: [{ name: console, port: 9400, targetPort: console }]
