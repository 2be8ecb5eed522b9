apiVersion: apps/v1
kind: Deployment
metadata:
  name: sardine
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: sardine}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  progressDeadlineSeconds: 1800  # A new pod downloads the model.
  template:
    metadata:
      labels: {app.kubernetes.io/name: sardine}
    spec:
      # Otherwise a Service named sardine-grpc would set SARDINE_GRPC_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75  # More than the drain's delay and timeout together.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sardine}
      containers:
        - name: sardine
          image: sardine
          env:
            - {name: SARDINE_MODEL, value: HuggingFaceTB/SmolLM2-360M-Instruct}
            - {name: SARDINE_API_KEY_FILE, value: /run/sardine/keys}
            - {name: SARDINE_LOG_FORMAT, value: json}
            # More than this wait, which is what the autoscaler sees.
            - {name: SARDINE_MAX_SEQS, value: "16"}
            # Work is still taken while the proxies learn that the pod is going.
            - {name: SARDINE_DRAIN_DELAY, value: "10"}
            - {name: SARDINE_DRAIN_TIMEOUT, value: "60"}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: sardine, key: hf_token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
          # It holds while the model loads, so there is no start-up probe. HTTP keeps connections
          # spare for it, so that a pod at its limit of connections is not taken for dead.
          livenessProbe:
            httpGet: {port: http, path: /health/live}
            periodSeconds: 10
            timeoutSeconds: 5
          # The server sizes its threads and its KV cache by the limits.
          resources:
            limits: {cpu: "4", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: keys, mountPath: /run/sardine, readOnly: true}
      volumes:
        - name: models
          emptyDir: {}
        - name: keys
          secret:
            secretName: sardine
            items: [{key: keys, path: keys}]
