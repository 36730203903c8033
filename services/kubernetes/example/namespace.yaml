apiVersion: v1
kind: Namespace
metadata:
  name: linesim
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted # `enforce` checks only pods, not their templates
