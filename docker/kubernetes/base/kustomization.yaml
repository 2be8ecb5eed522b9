apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sardine
resources:
  - namespace.yaml
  - deployment.yaml
  - services.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
# Put here the name and tag under which you pushed the image.
images:
  - {name: sardine, newName: sardine, newTag: 0.1.0}
