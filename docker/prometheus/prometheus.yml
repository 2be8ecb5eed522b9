global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard select by this name.
  - job_name: sardine
    authorization:
      credentials_file: /run/secrets/prometheus_key
    # Outside Compose, put static_configs here, with each replica's HTTP port.
    dns_sd_configs:
      - {names: [sardine], type: A, port: 8000, refresh_interval: 10s}
