apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sardine
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sardine}
