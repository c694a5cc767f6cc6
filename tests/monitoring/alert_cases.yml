# For `promtool test rules`. Each alert fires for the run that is ill, and not for the one beside it.
rule_files: [../../deploy/monitoring/prometheus/alerts.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      - {series: 'qfleet_env_steps_total{run="stuck"}', values: 0+100x4 400x20}
      - {series: 'qfleet_samples_total{run="stuck"}', values: 0+800x4 3200x20}
      - {series: 'qfleet_state{run="stuck", state="running"}', values: 1x24}
      - {series: 'qfleet_env_steps_total{run="offline"}', values: 0x24}
      - {series: 'qfleet_samples_total{run="offline"}', values: 0+800x24}
      - {series: 'qfleet_state{run="offline", state="running"}', values: 1x24}
      - {series: 'qfleet_env_steps_total{run="finished"}', values: 400x24}
      - {series: 'qfleet_samples_total{run="finished"}', values: 3200x24}
      - {series: 'qfleet_state{run="finished", state="running"}', values: 0x24}
      - {series: 'qfleet_restarts_total{run="looping", role="shard"}', values: 0+1x24}
      - {series: 'qfleet_restarts_total{run="lost a node", role="actor"}', values: 0x14 30x10}
      - {series: 'qfleet_state{run="hung", state="lost"}', values: 0x10 1x14}
      - {series: 'qfleet_state{run="stuck", state="lost"}', values: 0x24}
      - {series: 'qfleet_actors_pending{run="too big"}', values: 4x40}
      - {series: 'qfleet_actors_pending{run="scaled"}', values: 4x6 0x34}
    alert_rule_test:
      - eval_time: 10m
        alertname: QfleetStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: critical}
            exp_annotations: {summary: stuck has taken no env step and made no update for 5 minutes}
      - eval_time: 10m
        alertname: QfleetRestartLoop
        exp_alerts:
          - exp_labels: {run: looping, role: shard, severity: warning}
            exp_annotations: {summary: looping keeps restarting its shard processes}
      - eval_time: 10m
        alertname: QfleetSupervisorSilent
        exp_alerts:
          - exp_labels: {run: hung, state: lost, severity: critical}
            exp_annotations: {summary: The supervisor of hung has stopped writing its status}
      - eval_time: 18m
        alertname: QfleetActorsPending
        exp_alerts:
          - exp_labels: {run: too big, severity: warning}
            exp_annotations: {summary: too big has 4 actors that the cluster has no room for}
