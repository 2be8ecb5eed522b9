apiVersion: v1
kind: Namespace
metadata:
  name: sardine
  labels:
    pod-security.kubernetes.io/enforce: restricted
