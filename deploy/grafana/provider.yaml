apiVersion: 1
providers:
  - name: Wharfage
    type: file
    options:
      path: /etc/grafana/dashboards
