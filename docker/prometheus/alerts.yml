groups:
  - name: sardine
    rules:
      - alert: SardineDown
        expr: absent(sardine_ready{job="sardine"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.

      - alert: SardineReplicaUnreachable
        expr: up{job="sardine"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses Prometheus's key."

      - alert: SardineReplicaNotReady
        expr: sardine_ready{job="sardine"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still loading, is asleep, is stuck, or has lost its GPU."

      - alert: SardineErrors
        expr: |
          sum(rate(sardine_responses_total{job="sardine", code=~"5..|INTERNAL|UNAVAILABLE"}[5m]))
            / sum(rate(sardine_responses_total{job="sardine"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail through no fault of their own.

      - alert: SardineRefusing
        expr: |
          sum(rate(sardine_responses_total{job="sardine", code=~"429|RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(sardine_responses_total{job="sardine"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are refused for want of room or time. Add replicas.

      # A client that closes a stream after its first token is "interrupted", which is no fault.
      - alert: SardineTimingOut
        expr: |
          (sum by (model_name) (
            increase(sardine_key_requests_total{job="sardine", outcome=~"expired|abandoned"}[5m])) > 5)
            / sum by (model_name) (increase(sardine_key_requests_total{job="sardine"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the clients of {{ $labels.model_name }} give up on their answer."

      # It has no delay, since its count already rules out a few unlucky requests.
      - alert: SardineOverloaded
        expr: |
          (sum by (model_name) (
            increase(sardine_key_requests_total{job="sardine", outcome=~"refused|expired|abandoned"}[5m])) > 50)
            / sum by (model_name) (increase(sardine_key_requests_total{job="sardine"}[5m])) > 0.25
        labels: {severity: critical}
        annotations:
          summary: "Over a quarter of the requests for {{ $labels.model_name }} are refused or given up. Add replicas."

      - alert: SardineQueueing
        expr: |
          histogram_quantile(0.9, sum by (model_name, le) (
            rate(vllm:request_queue_time_seconds_bucket{job="sardine"}[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the requests for {{ $labels.model_name }} wait over 5 s. Add replicas."

      - alert: SardinePreempting
        expr: rate(vllm:num_preemptions_total{job="sardine"}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs out of KV cache. Raise --kv-cache-tokens or lower --max-seqs."

      - alert: SardineReplicasDiffer
        expr: |
          count by (model_name) (
            count by (model_name, system_fingerprint) (sardine_build_info{job="sardine"})) > 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The bits of an answer from {{ $labels.model_name }} depend on the replica."
