# One model over several nodes. Its settings are in ../leader-worker-set.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sardine
resources:
  - ../base
  - network-policy.yaml
components: [../leader-worker-set]
