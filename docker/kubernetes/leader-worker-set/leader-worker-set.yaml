# Each replica is a group of pods that hold one model between them, with a stage of its layers on
# each. Only leaders have the label that the Services, the InferencePool and the PodMonitor select.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: sardine-group  # The controller makes a Service of this name, so it cannot be "sardine".
  namespace: sardine
spec:
  replicas: 1
  startupPolicy: LeaderCreated  # A leader is not ready until its workers have joined.
  leaderWorkerTemplate:
    size: 2
    # A group that has lost a rank cannot take it back.
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      metadata:
        labels: {app.kubernetes.io/name: sardine}
      spec:
        enableServiceLinks: false
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: &grace 75  # Workers wait for their leader's drain.
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        tolerations: &tolerations
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        containers:
          - name: sardine
            # Put here the name and tag under which you pushed the image.
            image: &image sardine:0.1.0-cuda
            # The controller sets the LWS_ variables.
            args: &args
              - serve
              - Qwen/Qwen3-235B-A22B
              - --tensor-parallel-size=8  # As many as the GPUs below.
              - --pipeline-parallel-size=$(LWS_GROUP_SIZE)
              - --nnodes=$(LWS_GROUP_SIZE)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --max-seqs=128
              - --log-format=json
              - --drain-delay=10
              - --drain-timeout=60
            env:
              - {name: SARDINE_API_KEY_FILE, value: /run/sardine/keys}
              - &hub-token
                name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: sardine, key: hf_token, optional: true}
            ports:
              - {name: http, containerPort: 8000}
              - {name: grpc, containerPort: 50051}
            readinessProbe:
              grpc: {port: 50051}
              periodSeconds: 2
              timeoutSeconds: 2
            # It fails once the group is lost. A worker has no probe, and exits then.
            livenessProbe:
              httpGet: {port: http, path: /health/live}
              periodSeconds: 10
              timeoutSeconds: 5
            resources: &resources
              limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: 8}
            securityContext: &security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: keys, mountPath: /run/sardine, readOnly: true}
              - &models-mount {name: models, mountPath: /models}
              - &shm-mount {name: shm, mountPath: /dev/shm}
        volumes:
          - name: keys
            secret:
              secretName: sardine
              items: [{key: keys, path: keys}]
          # Make this a claim, or each pod downloads the model whenever its group starts again.
          - &models {name: models, emptyDir: {}}
          # NCCL needs more than a container's 64 MiB. What it uses counts as the pod's memory.
          - &shm {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
    workerTemplate:
      metadata:
        labels: {app.kubernetes.io/name: sardine-worker}
      spec:
        enableServiceLinks: false
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: *grace
        securityContext: *pod-security
        tolerations: *tolerations
        containers:
          - name: sardine
            image: *image
            args: *args
            env: [*hub-token]
            resources: *resources
            securityContext: *security
            volumeMounts: [*models-mount, *shm-mount]
        volumes: [*models, *shm]
