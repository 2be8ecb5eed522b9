# In place of keys: only the pods of this namespace, such as the picker, and of the namespaces that
# you label, such as the gateway's and Prometheus's, reach the servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sardine
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sardine}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {sardine-access: "true"}
      ports:
        - port: http
