"""Routes for labeling defects, editing classes and undoing either."""

from typing import Annotated, Any, TypedDict

from fastapi import APIRouter, Path, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from linesim.archive import class_editing, classes, labels, runs
from linesim.archive.export import read_defect_records
from linesim.config.inspection import NOT_A_DEFECT
from linesim.console.context import ConsoleContext, ContextDependency
from linesim.console.routes.defects import Defect
from linesim.reports.class_colors import read_class_colors
from linesim.training.online_learning import count_missing_labels

_MAX_IDS = 500
_SLOT_KEYS = dict(enumerate("123456789bcdefghijklmnopqrstuvwxyz"))  # the page selects all with "a"

router = APIRouter(tags=["labels"])
Text = Annotated[str, Field(max_length=200)]


class Class(TypedDict):
    """`key` is its shortcut in the page. A model's class is not `editable`."""

    name: str
    colour: str
    key: str | None
    label_count: int
    editable: bool


class Learning(TypedDict):
    """Without a model, the current run tags nothing until no more labels are missing."""

    has_model: bool
    missing_label_count: int


class LabeledDefect(Defect):
    """A defect with the number of the `change` that set or removed its label."""

    change: int


class Conflict(TypedDict):
    """`labels` has the current label of each defect on which it is not the expected one."""

    detail: str
    labels: dict[str, str]


class ClassChange(TypedDict):
    change: int


class Undo(TypedDict):
    """The defects in `kept_ids` were labeled again after the change, and keep that label."""

    kept_ids: list[str]


class RemovalRequest(BaseModel, extra="forbid", use_attribute_docstrings=True):
    ids: list[Text] = Field(min_length=1, max_length=_MAX_IDS)
    expected: dict[Text, Text | None] = Field(default={}, max_length=_MAX_IDS)
    """By id, the label that the user saw, or null. Any other label is not replaced: see 409."""


class LabelRequest(RemovalRequest):
    label: str


class ClassRequest(BaseModel, extra="forbid"):
    name: Text


class RenameRequest(ClassRequest):
    new_name: str


class MergeRequest(ClassRequest):
    into: Text


@router.get("/classes", name="classes")
def list_classes(context: ContextDependency) -> list[Class]:
    """List the classes. Each keeps its key and its color."""
    context.start_preload()  # the page requests the classes when it loads
    with context.archive.read() as connection:
        items = classes.list_classes(connection)
        label_counts = labels.count_labels(connection)
    keys = {item.name: _SLOT_KEYS.get(item.slot) for item in items} | {NOT_A_DEFECT: "0"}
    editable_names = {item.name for item in items if not item.trained}
    return [
        {
            "name": name,
            "colour": color,
            "key": keys.get(name),
            "label_count": label_counts[name],
            "editable": name in editable_names,
        }
        for name, color in read_class_colors(context.archive).items()
    ]


@router.post("/classes/rename")
def rename_class(context: ContextDependency, body: RenameRequest) -> ClassChange:
    """Rename a class in its labels and predictions, unless a model has it or a rule names it."""
    return {"change": class_editing.rename_class(context.archive, body.name, body.new_name)}


@router.post("/classes/merge")
def merge_class(context: ContextDependency, body: MergeRequest) -> ClassChange:
    """Move the labels and predictions of a class to another, and delete the first."""
    return {"change": class_editing.merge_class(context.archive, body.name, body.into)}


@router.post("/classes/delete")
def delete_class(context: ContextDependency, body: ClassRequest) -> ClassChange:
    """Delete a class and its labels. Its predictions become `unknown`."""
    return {"change": class_editing.delete_class(context.archive, body.name)}


@router.get("/labels")
def list_labels(
    context: ContextDependency, ids: Annotated[list[Text], Query(alias="id", max_length=_MAX_IDS)]
) -> list[Defect]:
    """Get several defects with their current labels. An unknown `id` is omitted."""
    with context.archive.read() as connection:
        return read_defect_records(connection, ids)


@router.post(
    "/labels",
    name="label",
    response_model=list[LabeledDefect],
    responses={409: {"model": Conflict}},
)
def label_defects(context: ContextDependency, body: LabelRequest) -> Any:
    """Label all of `ids` atomically. A new `label` adds a class, which a running line learns."""
    return _set_labels(context, body, body.label)


@router.post(
    "/labels/remove", response_model=list[LabeledDefect], responses={409: {"model": Conflict}}
)
def remove_labels(context: ContextDependency, body: RemovalRequest) -> Any:
    """Remove the labels of all of `ids` atomically."""
    return _set_labels(context, body, None)


@router.post("/changes/{change}/undo")
def undo_change(context: ContextDependency, change: Annotated[int, Path(ge=1, lt=2**31)]) -> Undo:
    """Undo a change to labels or to a class."""
    return {"kept_ids": class_editing.undo_change(context.archive, change)}


@router.get("/learning")
def get_learning(context: ContextDependency) -> Learning:
    """Get what the current run needs in order to tag defects."""
    run_id = context.get_current_run_id()
    with context.archive.read() as connection:
        settings = runs.load_run(connection, run_id).settings if run_id else context.settings
        label_counts = labels.count_labels(connection, settings.simulated)
    has_model = (
        settings.simulated
        or "classifier" in settings.transport.outside
        or any(settings.map_recipes(lambda applied: applied.classifier.model).values())
    )
    return {
        "has_model": has_model,
        "missing_label_count": 0 if has_model else count_missing_labels(label_counts),
    }


def _set_labels(context: ConsoleContext, request: RemovalRequest, label: str | None) -> Any:
    try:
        with context.archive.write() as connection:
            change = labels.set_labels(connection, request.ids, label, request.expected)
            records = read_defect_records(connection, request.ids)
    except labels.LabelConflictError as error:
        return JSONResponse({"detail": str(error), "labels": error.labels}, 409)
    return [{**record, "change": change} for record in records]
