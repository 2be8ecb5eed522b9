# The leaders of ../group as an InferencePool. As in ../gateway, they check no key: THE GATEWAY MUST
# AUTHENTICATE CLIENTS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gateway]
components: [../leader-worker-set]
patches:
  # The keys come first in each of these lists.
  - target: {kind: LeaderWorkerSet}
    patch: |
      - {op: remove, path: /spec/leaderWorkerTemplate/leaderTemplate/spec/containers/0/env/0}
      - {op: remove, path: /spec/leaderWorkerTemplate/leaderTemplate/spec/containers/0/volumeMounts/0}
      - {op: remove, path: /spec/leaderWorkerTemplate/leaderTemplate/spec/volumes/0}
