apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: sardine
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sardine}
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: sardine-epp
    port: {number: 9002}
    failureMode: FailOpen  # Any pod can answer any request.
