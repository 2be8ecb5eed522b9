# Anyone may reach a leader's API, which checks keys.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sardine
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sardine}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
        - port: grpc
