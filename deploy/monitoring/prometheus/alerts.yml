groups:
  - name: qfleet
    rules:
      - alert: QfleetStalled
        expr: >-
          rate(qfleet_env_steps_total[2m]) == 0 and rate(qfleet_samples_total[2m]) == 0
          and ignoring (state) qfleet_state{state="running"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has taken no env step and made no update for 5 minutes"

      # One lost node restarts each of its actors once. A loop goes on.
      - alert: QfleetRestartLoop
        expr: changes(qfleet_restarts_total[10m]) >= 3 and increase(qfleet_restarts_total[3m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} keeps restarting its {{ $labels.role }} processes"

      - alert: QfleetSupervisorSilent
        expr: qfleet_state{state="lost"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The supervisor of {{ $labels.run }} has stopped writing its status"

      - alert: QfleetActorsPending
        expr: qfleet_actors_pending > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has {{ $value }} actors that the cluster has no room for"
