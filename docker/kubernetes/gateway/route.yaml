apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: sardine
spec:
  parentRefs:
    - name: inference-gateway
  rules:
    # Not /, which would publish /metrics.
    - matches:
        - path: {type: PathPrefix, value: /v1}
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: sardine}
      timeouts:
        request: 0s  # None, since it would count the whole of a stream.
