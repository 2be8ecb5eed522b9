# Replicas behind HAProxy, with Prometheus and Grafana. docs/deploy.md says how to make ./secrets.
name: sardine

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # Unlike the default, it rotates.

services:
  sardine:
    <<: *service
    image: sardine
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build  # No registry has it.
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits:
          cpus: ${CPUS:-2}  # The server takes its number of threads from this.
    environment:
      SARDINE_MODEL: ${MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      SARDINE_API_KEY_FILE: /run/secrets/keys
      SARDINE_LOG_FORMAT: json
      SARDINE_DRAIN_DELAY: 5
      SARDINE_DRAIN_TIMEOUT: 60
      HF_TOKEN:
    stop_grace_period: 70s  # More than the two above.
    read_only: true
    secrets: [keys]
    volumes: ["models:/models"]

  haproxy:
    <<: *service
    image: haproxy:3.0
    command: [haproxy, -f, /config/balancer.cfg, -f, /config/compose.cfg]
    environment:
      BALANCER_HTTP: ":8000"
      BALANCER_GRPC: ":50051"
      BALANCER_STATUS: ":8404"
    ports:
      - ${BIND:-127.0.0.1}:8000:8000
      - ${BIND:-127.0.0.1}:50051:50051
      - 127.0.0.1:8404:8404
    stop_grace_period: 70s
    read_only: true
    volumes: ["./haproxy:/config:ro"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [prometheus_key]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sardine.json
    ports: ["127.0.0.1:3000:3000"]
    secrets: [grafana_password]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  keys: {file: ./secrets/keys}
  prometheus_key: {file: ./secrets/prometheus_key}
  grafana_password: {file: ./secrets/grafana_password}

volumes:
  models:
  prometheus:
  grafana:
