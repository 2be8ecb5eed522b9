# Values for the Helm chart of prometheus-adapter, which gives the autoscaler its two metrics.
rules:
  custom:
    - seriesQuery: '{__name__=~"vllm:num_requests_(waiting|running)", job="sardine"}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^vllm:num_requests_(.*)$
        as: sardine_requests_${1}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
