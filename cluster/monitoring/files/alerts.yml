groups:
  - name: evalfleet
    rules:
      - alert: EvalfleetRunStalled
        expr: |
          sum by (run, task, model) (changes(evalfleet_run_samples[1m])) == 0
          and on (run) evalfleet_run_live == 1
        # Long enough for a GPU node to start and a model to load.
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} has finished no sample for 15 minutes.
          description: Read its log. It may be waiting for GPUs, a server or the judge.

      # Over the whole run, or lately: a long good start would hide a burst.
      - alert: EvalfleetErrorRate
        expr: |
          (
            sum by (run, task, model) (increase(evalfleet_run_samples{status="error"}[10m]))
              / sum by (run, task, model) (increase(evalfleet_run_samples[10m])) > 0.05
            or
            sum by (run, task, model) (evalfleet_run_samples{status="error"})
              / sum by (run, task, model) (evalfleet_run_samples) > 0.05
          )
          and on (run) evalfleet_run_samples{status="error"} >= 5
          and on (run) evalfleet_run_live == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: More than 5% of the samples of run {{ $labels.run }} are failing.
          description: "`evalfleet show` gives the causes. Resuming tries them again."

      - alert: EvalfleetBudgetNearlySpent
        expr: |
          max by (run, task, model) (evalfleet_run_cost_usd / evalfleet_run_budget_usd) > 0.9
          and on (run) evalfleet_run_live == 1
        labels:
          severity: warning
        annotations:
          summary: Run {{ $labels.run }} has spent {{ $value | humanizePercentage }} of its budget.
          description: It stops when the budget is spent. Resume it with a higher --max-cost.

      - alert: EvalfleetServiceDown
        expr: up{job="evalfleet"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The service at {{ $labels.instance }} does not answer.
          description: No other alert can fire meanwhile. Check `evalfleet status`.
