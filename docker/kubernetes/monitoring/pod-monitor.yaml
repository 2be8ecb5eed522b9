# For the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sardine
  namespace: sardine
spec:
  jobLabel: app.kubernetes.io/name  # The alerts and the dashboard select job="sardine".
  selector:
    matchLabels: {app.kubernetes.io/name: sardine}
  podMetricsEndpoints:
    - port: http
      interval: 10s
      authorization:
        credentials: {name: sardine, key: prometheus_key}
