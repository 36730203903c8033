apiVersion: v1
kind: Service
metadata:
  name: linesim-postgres
spec:
  ports: [{ name: postgres, port: 5432, targetPort: postgres }]
