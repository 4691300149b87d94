"""The routes under /v1/runs. Whatever may wait for the store or for Ray runs in a thread."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated, Literal

import orjson
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Header, Path, Query, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from starlette.requests import ClientDisconnect

from deployments.api.answers import AsciiJson, Refused, answers_in, may_refuse
from deployments.api.http import samples
from deployments.api.http.views import Run, RunEntry, RunPage, SamplePage, page_fields, run_entry, served_run
from deployments.api.queue.adoption import catch_up
from deployments.api.queue.catalogue import RunRecord, Status
from deployments.api.queue.submissions import body_schema, read_body
from deployments.api.service import Service
from evalfleet.analysis.report import render_report
from evalfleet.analysis.runs import StoredRun
from evalfleet.errors import BadInput
from evalfleet.system.text import printable

MAX_BODY_BYTES = 64 << 10
PARQUET = "application/vnd.apache.parquet"

_CANCEL_WAIT_S = 15
_READERS = 2
"""Of rows, at once. More would hold more runs in memory, and take the interpreter from every other route."""

RunId = Annotated[str, Path(alias="id")]
Offset = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=1000)]
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)]


def run_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/runs", responses=may_refuse(422, 503))
    _add_reading(router, service)
    _add_changing(router, service)
    _add_results(router, service)
    return router


def _entry(service: Service, record: RunRecord) -> RunEntry:
    return run_entry(record, service.snapshots.of(record), service.catalogue.location_of(record))


def _whole(service: Service, record: RunRecord) -> Run:
    entry, summary = _entry(service, record), None
    if record.has_ended:
        with suppress(BadInput):
            summary = StoredRun.open(entry.location).summary()
    return Run(**dict(entry), request=record.request, summary=summary)


def _add_reading(router: APIRouter, service: Service) -> None:
    @router.get("", response_model=RunPage)
    def list_runs(offset: Offset = 0, limit: Limit = 100, status: Status | None = None) -> Response:
        """The newest first."""
        records = [record for record in service.catalogue.newest_first() if status in (None, record.status)]
        entries = [_entry(service, record) for record in records[offset : offset + limit]]
        return AsciiJson(RunPage(runs=entries, **page_fields(offset, limit, len(records))))

    @router.get("/{id}", response_model=Run, responses=may_refuse(404))
    def get_run(run_id: RunId) -> Response:
        return AsciiJson(_whole(service, catch_up(service.catalogue, service.queue.get(run_id))))

    @router.get("/{id}/logs", response_class=Response, responses=answers_in("text/plain") | may_refuse(404))
    def get_logs(run_id: RunId) -> Response:
        """The output of each of the run's jobs, in order."""
        return PlainTextResponse(printable(service.logs.of_run(service.queue.get(run_id))))


def _add_changing(router: APIRouter, service: Service) -> None:
    schemas = [body_schema(name, task) for name, task in service.tasks.items()]
    content = {"schema": {"oneOf": schemas}, "example": {"task": "gsm8k", "num_questions": 200}}
    body = {"requestBody": {"required": True, "content": {"application/json": content}}}

    def accepted(record: RunRecord) -> Response:
        return AsciiJson(_whole(service, record), 202, {"Location": f"/v1/runs/{record.id}"})

    @router.post(
        "", status_code=202, response_model=Run, responses=may_refuse(409, 413, 429), openapi_extra=body
    )
    async def submit_run(request: Request, key: IdempotencyKey = None) -> Response:
        """Takes `task`, and that task's flags in snake_case."""
        sent = await _read_limited(request)
        return await to_thread.run_sync(lambda: accepted(service.queue.submit(read_body(sent), key)))

    @router.post("/{id}/cancel", status_code=202, response_model=Run, responses=may_refuse(404, 409))
    async def cancel_run(run_id: RunId) -> Response:
        """Stops the generation and keeps the finished rows. Answers once it has, or after 15 s."""
        record = await to_thread.run_sync(service.queue.cancel, run_id)
        deadline = time.monotonic() + _CANCEL_WAIT_S
        while record.status == "running" and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
            record = service.queue.get(run_id)
        return await to_thread.run_sync(accepted, record)

    @router.post("/{id}/resume", status_code=202, response_model=Run, responses=may_refuse(404, 409, 429))
    def resume_run(run_id: RunId) -> Response:
        """Queues an incomplete, failed or cancelled run again. It does only what is missing."""
        return accepted(service.queue.resume(run_id))


def _add_results(router: APIRouter, service: Service) -> None:
    readers = CapacityLimiter(_READERS)

    def page(record: RunRecord, offset: int, limit: int) -> Response:
        rows, total = samples.read_page(service.catalogue.folder_of(record), offset, limit)
        content = orjson.dumps({**page_fields(offset, limit, total), "samples": rows})
        return Response(content + b"\n", media_type="application/json")

    def parquet(record: RunRecord) -> Response:
        saved_as = {"Content-Disposition": f'attachment; filename="{record.id}.parquet"'}
        content = samples.as_parquet(service.catalogue.folder_of(record))
        return Response(content, headers=saved_as, media_type=PARQUET)

    def report(record: RunRecord) -> Response:
        served = served_run(record, service.snapshots.of(record))
        if served.total is None:
            raise Refused(409, f"This run is {record.status}, and has stored nothing to report.")
        return HTMLResponse(render_report([service.catalogue.location_of(record)], served=served))

    @router.get(
        "/{id}/samples", response_model=SamplePage, responses=answers_in(PARQUET) | may_refuse(404, 409)
    )
    async def get_samples(
        run_id: RunId, offset: Offset = 0, limit: Limit = 100, format: Literal["json", "parquet"] = "json"
    ) -> Response:
        """The rows stored so far. Parquet holds all of them, whatever `offset` and `limit` say."""
        record = service.queue.get(run_id)
        if format == "parquet":
            return await to_thread.run_sync(parquet, record, limiter=readers)
        return await to_thread.run_sync(page, record, offset, limit, limiter=readers)

    @router.get(
        "/{id}/report", response_class=Response, responses=answers_in("text/html") | may_refuse(404, 409)
    )
    async def get_report(run_id: RunId) -> Response:
        """The page that `evalfleet report` writes."""
        return await to_thread.run_sync(report, service.queue.get(run_id), limiter=readers)


async def _read_limited(request: Request) -> bytes:
    content = b""
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_BODY_BYTES:
                raise Refused(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    except ClientDisconnect:
        raise Refused(400, "The body was cut short.") from None
    return content
