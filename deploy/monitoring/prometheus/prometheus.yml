# The run must listen where Prometheus can reach it: monitoring.host=0.0.0.0 monitoring.port=9464
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: qfleet
    static_configs:
      - targets: ["head:9464"]
