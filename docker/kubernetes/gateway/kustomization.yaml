# The pods as an InferencePool. The endpoint picker sends no key when it reads /metrics, so here
# the pods check none: THE GATEWAY MUST AUTHENTICATE CLIENTS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sardine
resources:
  - ../base  # Or ../cuda.
  - inference-pool.yaml
  - route.yaml
  - network-policy.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: sardine, namespace: sardine}
      spec:
        template:
          spec:
            containers:
              - name: sardine
                env: [{name: SARDINE_API_KEY_FILE, $patch: delete}]
                volumeMounts: [{mountPath: /run/sardine, $patch: delete}]
            volumes: [{name: keys, $patch: delete}]
