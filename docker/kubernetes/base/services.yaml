apiVersion: v1
kind: Service
metadata:
  name: sardine
spec:
  selector: {app.kubernetes.io/name: sardine}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# The Service above balances connections, and a gRPC channel has one. This name gives every ready
# pod, for a channel with the round_robin policy.
apiVersion: v1
kind: Service
metadata:
  name: sardine-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: sardine}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
