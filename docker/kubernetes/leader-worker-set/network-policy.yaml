# Ranks check no key and encrypt nothing, and NCCL chooses its own ports. So all ports are open to
# the set's pods, and other policies open only the API's. A policy cannot tell one group of a set
# from another.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sardine-group
  namespace: sardine
spec:
  podSelector:
    matchLabels: {leaderworkerset.sigs.k8s.io/name: sardine-group}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {leaderworkerset.sigs.k8s.io/name: sardine-group}
