# Its metrics come through ../monitoring.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sardine
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sardine}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: sardine_requests_waiting}
        target: {type: AverageValue, averageValue: "2"}
    # Without this, busy pods with empty queues would be taken away. It is 3/4 of --max-seqs.
    - type: Pods
      pods:
        metric: {name: sardine_requests_running}
        target: {type: AverageValue, averageValue: "12"}
  behavior:
    # A pod is slow to start, and the queues stay long meanwhile.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 120}]
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
