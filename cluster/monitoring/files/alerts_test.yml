# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: only a live run that stands still is stalled
    interval: 30s
    input_series:
      - { series: 'evalfleet_run_samples{run="stuck", status="ok"}', values: 0+5x10 50x50 }
      - { series: 'evalfleet_run_live{run="stuck"}', values: 1x60 }
      - { series: 'evalfleet_run_samples{run="moving", status="ok"}', values: 0+1x60 }
      - { series: 'evalfleet_run_samples{run="moving", status="error"}', values: 0x60 }
      - { series: 'evalfleet_run_live{run="moving"}', values: 1x60 }
      - { series: 'evalfleet_run_samples{run="finished", status="ok"}', values: 200x60 }
      - { series: 'evalfleet_run_live{run="finished"}', values: 0x60 }
      - { series: 'evalfleet_run_samples{run="just-resumed", status="ok"}', values: 100x60 }
      - { series: 'evalfleet_run_live{run="just-resumed"}', values: 0x40 1x20 }
    alert_rule_test:
      - { alertname: EvalfleetRunStalled, eval_time: 19m, exp_alerts: [] }
      - alertname: EvalfleetRunStalled
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, run: stuck }
            exp_annotations:
              summary: Run stuck has finished no sample for 15 minutes.
              description: Read its log. It may be waiting for GPUs, a server or the judge.

  - name: errors from the start and a late burst fire, and a few do not
    interval: 1m
    input_series:
      - { series: 'evalfleet_run_samples{run="bad-start", status="ok"}', values: 10+1x30 }
      - { series: 'evalfleet_run_samples{run="bad-start", status="error"}', values: 20x30 }
      - { series: 'evalfleet_run_live{run="bad-start"}', values: 1x30 }
      - { series: 'evalfleet_run_samples{run="burst", status="ok"}', values: 90000+100x30 }
      - { series: 'evalfleet_run_samples{run="burst", status="error"}', values: 0x20 50+50x10 }
      - { series: 'evalfleet_run_live{run="burst"}', values: 1x30 }
      - { series: 'evalfleet_run_samples{run="rare", status="ok"}', values: 0+100x30 }
      - { series: 'evalfleet_run_samples{run="rare", status="error"}', values: 0+1x30 }
      - { series: 'evalfleet_run_live{run="rare"}', values: 1x30 }
      - { series: 'evalfleet_run_samples{run="one-error", status="ok"}', values: 3x30 }
      - { series: 'evalfleet_run_samples{run="one-error", status="error"}', values: 1x30 }
      - { series: 'evalfleet_run_live{run="one-error"}', values: 1x30 }
      - { series: 'evalfleet_run_samples{run="finished", status="error"}', values: 200x30 }
      - { series: 'evalfleet_run_live{run="finished"}', values: 0x30 }
    alert_rule_test:
      - alertname: EvalfleetErrorRate
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning, run: bad-start }
            exp_annotations:
              summary: More than 5% of the samples of run bad-start are failing.
              description: "`evalfleet show` gives the causes. Resuming tries them again."
          - exp_labels: { severity: warning, run: burst }
            exp_annotations:
              summary: More than 5% of the samples of run burst are failing.
              description: "`evalfleet show` gives the causes. Resuming tries them again."

  - name: a live run past nine tenths of its budget
    interval: 1m
    input_series:
      - { series: 'evalfleet_run_cost_usd{run="dear"}', values: 0+1x20 }
      - { series: 'evalfleet_run_budget_usd{run="dear"}', values: 20x20 }
      - { series: 'evalfleet_run_live{run="dear"}', values: 1x20 }
      - { series: 'evalfleet_run_cost_usd{run="no-budget"}', values: 0+100x20 }
      - { series: 'evalfleet_run_live{run="no-budget"}', values: 1x20 }
      - { series: 'evalfleet_run_cost_usd{run="finished"}', values: 20x20 }
      - { series: 'evalfleet_run_budget_usd{run="finished"}', values: 20x20 }
      - { series: 'evalfleet_run_live{run="finished"}', values: 0x20 }
    alert_rule_test:
      - { alertname: EvalfleetBudgetNearlySpent, eval_time: 17m, exp_alerts: [] }
      - alertname: EvalfleetBudgetNearlySpent
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, run: dear }
            exp_annotations:
              summary: Run dear has spent 95% of its budget.
              description: It stops when the budget is spent. Resume it with a higher --max-cost.

  - name: the service stays down for longer than a restart
    interval: 1m
    input_series:
      - { series: 'up{job="evalfleet", instance="127.0.0.1:8000"}', values: 1 0 0 1 0x10 }
    alert_rule_test:
      - { alertname: EvalfleetServiceDown, eval_time: 7m, exp_alerts: [] }
      - alertname: EvalfleetServiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: evalfleet, instance: "127.0.0.1:8000" }
            exp_annotations:
              summary: The service at 127.0.0.1:8000 does not answer.
              description: No other alert can fire meanwhile. Check `evalfleet status`.
