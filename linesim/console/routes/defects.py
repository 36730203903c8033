"""Routes for listing and searching defects."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from linesim.analytics.browsing import DefectFilter, Selection, paginate_defects
from linesim.archive import samples
from linesim.archive.export import DefectRecord, read_defect_records
from linesim.console.context import ConsoleContext, ContextDependency
from linesim.datasets.image_samples import Pictures
from linesim.domain.records import Sample
from linesim.errors import ImageFileError, InputError
from linesim.images.contact_sheets import create_thumbnail
from linesim.images.files import encode_png, read_image_size
from linesim.images.masks import trace_outlines

_MAX_UPLOAD_PX = 4_000_000
_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}

router = APIRouter(tags=["defects"])
MatchLimit = Annotated[int, Query(ge=1, le=100)]


class Defect(DefectRecord):
    """`class` is the classifier's prediction, and `label` the class that a user assigned."""


class DefectInFull(Defect):
    """A defect with its crop's width and height, and the (x, y) vertices of its outlines in it."""

    crop_px: tuple[int, int]
    outlines_px: list[list[tuple[int, int]]]


class Lookalike(Defect):
    """A defect with its descriptor distance from the query."""

    distance: float


class DefectPage(TypedDict):
    """Pass `next` as `cursor` to get the next page."""

    defects: list[Defect]
    total: int
    next: str | None


class ArchiveFilter(DefectFilter):
    run: str | None = None
    """By default, all runs."""

    def select_defects(self, context: ConsoleContext) -> list[Selection]:
        """Return the matching rows of each run, newest run first."""
        return [
            (table, self.select_rows(table, context.settings.console.doubtful_below))
            for table in map(context.read_table, [self.run] if self.run else context.list_run_ids())
        ]


class SearchQuery(ArchiveFilter):
    top: int = Field(default=12, ge=1, le=100)
    pixel_mm: float | None = Field(default=None, gt=0, lt=1000)
    """The image's pixel pitch. By default, that of the camera of `run` or of the newest run."""


class DefectQuery(ArchiveFilter):
    cursor: str | None = None
    limit: int = Field(default=50, ge=1, le=500)


@router.get("/defects", name="browse")
def list_defects(context: ContextDependency, query: Annotated[DefectQuery, Query()]) -> DefectPage:
    """List the matching defects, newest first."""
    page = paginate_defects(query.select_defects(context), query.cursor, query.limit)
    context.search_cache.start_refresh()
    with context.archive.read() as connection:
        return {
            "defects": read_defect_records(connection, page.ids),
            "total": page.total,
            "next": page.next_cursor,
        }


@router.get("/defects/{defect}", name="show", response_model=DefectInFull)
def get_defect(context: ContextDependency, defect: str) -> Any:
    with context.archive.read() as connection:
        mask = samples.load_sample(connection, defect).mask
        (record,) = read_defect_records(connection, [defect])
    return {**record, "crop_px": mask.shape[::-1], "outlines_px": trace_outlines(mask)}


@router.get(
    "/defects/{defect}/crop.png",
    name="crop",
    response_class=Response,
    responses={200: {"content": {"image/png": _BINARY_CONTENT}}},
)
def get_crop(
    context: ContextDependency,
    defect: str,
    longest_px: Annotated[int, Query(ge=16, le=10**6)] = 10**6,
) -> Response:
    """Get the crop in 8 bits. `linesim export --format images` writes the full bit depth."""
    with context.archive.read() as connection:
        png = encode_png(create_thumbnail(samples.load_sample(connection, defect), longest_px))
    return Response(
        png, media_type="image/png", headers={"Cache-Control": "private, max-age=86400"}
    )


@router.get("/defects/{defect}/similar", name="similar", response_model=list[Lookalike])
def find_similar_defects(context: ContextDependency, defect: str, top: MatchLimit = 12) -> Any:
    """Find the `top` most similar other defects in all runs."""
    with context.archive.read() as connection:
        sample = samples.load_sample(connection, defect)
    return context.search_cache.find_nearest(sample, top, excluded_id=defect)


@router.post(
    "/search",
    name="search",
    response_model=list[Lookalike],
    openapi_extra={"requestBody": {"content": {"image/*": _BINARY_CONTENT}, "required": True}},
)
async def search_by_image(
    context: ContextDependency, request: Request, query: Annotated[SearchQuery, Query()]
) -> Any:
    """Find the matching defects that are most similar to the body.

    The body is an image of one defect, up to 20 MB and 4 Mpx.
    """
    return await run_in_threadpool(_search_matching_defects, context, query, await request.body())


def _search_matching_defects(context: ConsoleContext, query: SearchQuery, image: bytes) -> Any:
    selections = query.select_defects(context)
    run_pixel_mm = selections[0][0].run.settings.camera.pixel_mm if selections else None
    sample, id_hashes = _decode_upload(image, query.pixel_mm or run_pixel_mm), None
    if len(selections) < len(context.list_run_ids()) or any(
        len(rows) < len(table) for table, rows in selections
    ):
        id_hashes = np.concatenate([table["id_hash"][rows] for table, rows in selections])
    return context.search_cache.find_nearest(sample, query.top, id_hashes=id_hashes)


def _decode_upload(content: bytes, pixel_mm: float | None) -> Sample:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "upload.png")).write_bytes(content)
        try:
            height, width = read_image_size(path)
            if height * width > _MAX_UPLOAD_PX:
                raise InputError(
                    f"the image is {width}×{height} px, over the limit of {_MAX_UPLOAD_PX:,} px; "
                    "crop it to the defect"
                )
            return Pictures(pixel_mm).read(path)
        except ImageFileError as error:  # omit the temporary path from the message
            raise InputError(f"the image {error.problem}") from error
