# A GPU for each pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: sardine, namespace: sardine}
      spec:
        # A cluster may have no spare GPU for a pod to start on before another stops.
        strategy:
          rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: sardine
                # Put here the name and tag under which you pushed the image.
                image: sardine:0.1.0-cuda
                env:
                  - {name: SARDINE_MAX_SEQS, value: "128"}
                resources:
                  limits: {memory: 16Gi, nvidia.com/gpu: 1}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/metrics/1/pods/target/averageValue, value: "96"}
