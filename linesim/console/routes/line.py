"""Routes for the running line's status, commands and event stream."""

from typing import Annotated, Any, TypedDict

from fastapi import APIRouter, Body, Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse
from msgspec.structs import asdict
from pydantic import BaseModel, ConfigDict, Field

from linesim.archive import runs
from linesim.config.events import PlantId
from linesim.console.context import ConsoleContext, ContextDependency
from linesim.console.stream import EventStream
from linesim.errors import InputError, LineError
from linesim.runtime.status import Condition


async def _reject_query(request: Request) -> None:
    """A command's fields are in its body. In the query, they would be dropped silently."""
    if request.method == "POST" and (name := next(iter(request.query_params), None)):
        raise InputError(f"unknown query parameter {name:.60}; send a command's fields as JSON")


router = APIRouter(tags=["line"], dependencies=[Depends(_reject_query)])


class Health(TypedDict):
    name: str
    up: bool
    busy_share: float | None
    trouble: str | None


class Status(BaseModel, use_attribute_docstrings=True):
    run: str | None = None
    live: bool = False
    """Whether the run belongs to this console's line and has not ended."""
    ended: bool = False
    """Whether the run belongs to this console's line and has ended."""
    simulated: bool = False
    takes_commands: bool = False
    speed_m_s: float = 0
    position_m: float = 0
    reel: int = 1
    reel_id: str | None = None
    order_id: str | None = None
    recipe: str | None = None
    reel_md_m: float = 0
    inspected_m: float = 0
    gaps_m: float = 0
    conditions: list[Condition] = []
    """The active causes of gaps and alarms."""
    lag_m: float = 0
    """The web that has passed the camera and is not yet archived as inspected or as a gap."""
    lagging: bool = False
    """Whether `lag_m` exceeds that of a healthy line."""
    tagged_p50_ms: float | None = None
    """Over the last 500 defects."""
    tagged_p99_ms: float | None = None
    truth: dict[str, int | float | None] | None = None
    """The figures against the ground truth so far, as in the run's summary."""
    services: list[Health]
    alarm_count: int = 0
    """The number of the line's unacknowledged alarms."""
    latest_alarm: str | None = None
    """The description of the newest unacknowledged alarm."""
    last_change: int = 0
    """The number of the latest change to labels or classes."""


class Pinned(BaseModel):
    """The time and web position at which a command takes effect."""

    run: str
    at_s: float
    md_m: float
    reel: int
    reel_md_m: float
    box_px: tuple[int, int, int, int] | None
    """For `plant`, the bounding box of the new defect, as in a defect's record."""


class Limits(TypedDict):
    """The largest values that commands accept. Each is null if the line lacks that command."""

    max_speed_m_s: float | None
    max_size_mm: float | None


class CommandBody(BaseModel):
    """A subset of the fields of the command's timeline event, which validates their values."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Ramp(CommandBody):
    over_s: float = 0


class Speed(Ramp):
    speed_m_s: float


class ReelChange(CommandBody):
    """An order or a recipe that is omitted is unchanged. Empty text clears it."""

    reel_id: PlantId | None = None
    order_id: PlantId | None = None
    recipe: PlantId | None = None


class Grade(CommandBody):
    name: str | None = None
    level: float | None = None
    formation: float | None = None
    over_s: float = 1


class Plant(CommandBody):
    kind: str = Field(max_length=200)
    size_mm: float | None = None
    cd_mm: float | None = None


OptionalRamp = Annotated[Ramp | None, Body(title="Order")]


@router.get("/status", name="status", response_model=Status)
def get_status(context: ContextDependency) -> Any:
    return context.read_status()


@router.get("/line/kinds", name="kinds")
def list_defect_kinds(context: ContextDependency) -> list[str]:
    """List the defect kinds that can be planted."""
    return context.defect_kinds


@router.get("/line/recipes", name="recipes")
def list_recipes(context: ContextDependency) -> list[str]:
    """List the recipes that a reel change can select."""
    return list(context.settings.recipe_names)


@router.get("/line/limits", name="limits")
def get_limits(context: ContextDependency) -> Limits:
    settings, camera = context.settings, context.settings.camera
    max_speed_m_s = camera.lines_to_m(camera.max_line_rate_hz)
    max_size_mm = round(settings.max_defect_px * camera.pixel_mm, 9)
    return {
        "max_speed_m_s": None if settings.has_encoder else max_speed_m_s,
        "max_size_mm": max_size_mm if settings.simulated else None,
    }


@router.post("/line/speed", name="speed", response_model=Pinned)
def set_speed(context: ContextDependency, body: Speed) -> Any:
    return _send_command(context, "speed", body)


@router.post("/line/start", name="start", response_model=Pinned)
def start_web(context: ContextDependency, body: OptionalRamp = None) -> Any:
    """Resume the last nonzero speed."""
    return _send_command(context, "start", body)


@router.post("/line/stop", name="stop", response_model=Pinned)
def stop_web(context: ContextDependency, body: OptionalRamp = None) -> Any:
    """Stop the web. The run continues."""
    return _send_command(context, "stop", body)


@router.post("/line/reel", name="reel", response_model=Pinned)
def change_reel(context: ContextDependency, body: ReelChange | None = None) -> Any:
    return _send_command(context, "reel", body)


@router.post("/line/grade", name="grade", response_model=Pinned)
def change_grade(context: ContextDependency, body: Grade) -> Any:
    return _send_command(context, "grade", body)


@router.post("/line/plant", name="plant", response_model=Pinned)
def plant_defect(context: ContextDependency, body: Plant) -> Any:
    return _send_command(context, "plant", body)


# Not a generator route, so that an invalid event id is rejected before the response starts.
@router.get("/events", name="follow", response_class=StreamingResponse)
def stream_events(
    context: ContextDependency,
    after: Annotated[
        str | None, Query(description="Start after this event id. By default, at the log's end.")
    ] = None,
    last_event_id: Annotated[str | None, Header()] = None,
    preview: Annotated[bool, Query(description="Also send preview images of the web.")] = False,
    log: Annotated[bool, Query(description="Send the event log.")] = True,
    most: Annotated[
        int | None, Query(ge=1, le=500, description="Skip all but this many of the newest events.")
    ] = None,
) -> EventSourceResponse:
    """Stream server-sent events: the run's event log, `status` twice a second, and `preview`."""
    stream = EventStream(
        context, last_event_id or after, with_log=log, with_previews=preview, max_backlog=most
    )
    return EventSourceResponse(stream.iter_chunks())


def _send_command(context: ConsoleContext, action: str, body: CommandBody | None) -> Any:
    if context.line_client is None:
        raise LineError("this console has no line; use the console that `linesim run` serves")
    response = context.line_client.send_command(
        action, body.model_dump(exclude_none=True) if body else {}
    )
    with context.archive.read() as connection:
        run = runs.load_run(connection, response.run or "")
    camera = run.settings.camera
    line = round(response.md_m / camera.lines_to_m(1))
    reel = run.timeline.find_reel(line)
    reel_md_m = camera.lines_to_m(line - reel.first_line)
    return asdict(response) | {"reel": reel.number, "reel_md_m": reel_md_m}
