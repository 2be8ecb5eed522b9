# Puts groups of pods in the Deployment's place. Apply ../group or ../group-gateway.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - leader-worker-set.yaml
  - network-policy.yaml
patches:
  - patch: |
      $patch: delete
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: sardine, namespace: sardine}
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: sardine, namespace: sardine}
