apiVersion: 1
providers:
  - name: sardine
    type: file
    options:
      path: /etc/grafana/dashboards
