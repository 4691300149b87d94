"""What `evalfleet status` prints about the cluster that this process has joined."""

import ray

from deployments.judge.replica import judge_limits
from deployments.models.apps import ModelApp, model_apps
from deployments.models.claims import uses
from deployments.nodes import ACCELERATOR_LABEL
from deployments.ray_compat import free_gpus
from evalfleet.analysis.figures import aligned, count_of


def gpu_lines() -> list[str]:
    free = free_gpus()
    rows = [
        (
            node["NodeManagerAddress"],
            node["Labels"].get(ACCELERATOR_LABEL, "-"),
            f"{total - free.get(node['NodeID'], 0):g}",
            f"{total:g}",
        )
        for node in ray.nodes()
        if node["Alive"] and (total := node["Resources"].get("GPU"))
    ]
    return aligned([("node", "type", "in use", "GPUs"), *rows], text_columns=2) if rows else []


def model_lines() -> list[str]:
    rows = [_model_row(name, app) for name, app in model_apps().items()]
    return aligned([("model", "use", "replicas running"), *rows], text_columns=2) if rows else []


def limit_lines() -> list[str]:
    rows = [
        (
            limit["model"],
            limit["base_url"],
            *(
                f"{limit[kind]['value']:,.0f} ({limit[kind]['source']})" if limit[kind] else "-"
                for kind in ("rpm", "tpm")
            ),
            limit["in_flight"],
            limit["waiting"],
            len(limit["runs"]),
        )
        for limit in judge_limits()
    ]
    titles = ("model", "API", "requests a minute", "tokens a minute", "in flight", "waiting", "runs")
    return aligned([titles, *rows], text_columns=2) if rows else []


def _model_row(name: str, app: ModelApp) -> tuple[str, str, str]:
    if not (use := uses().get(name)):
        return name, "stopping", "-"
    state = count_of(use.runs, "run") if use.idle_s is None else f"idle for {use.idle_s:.0f} s"
    return use.model, state, f"{app.running} of {app.wanted}"
