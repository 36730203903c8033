"""The limits by which a reel is graded."""

from pydantic import Field

from linesim.config.base import Section


class DefectLimit(Section):
    max_per_1000_m2: float = Field(ge=0)
    """Maximum number of defects per 1,000 m² of inspected web."""
    classes: tuple[str, ...] = ()
    """Defect classes to count. If empty, all classes."""
    min_size_mm: float = Field(default=0, ge=0)
    """Count only defects whose longer side is at least this long."""


class ReelGrade(Section):
    name: str = Field(min_length=1, max_length=60)
    min_inspected_share: float = Field(default=0.95, ge=0, le=1)
    """Minimum fraction of the reel that was inspected with no alarm that reduces sensitivity."""
    limits: tuple[DefectLimit, ...] = ()


DEFAULT_GRADES = tuple(
    ReelGrade(
        name=name,
        min_inspected_share=min_inspected_share,
        limits=(
            DefectLimit(max_per_1000_m2=max_defects),
            DefectLimit(max_per_1000_m2=max_large_defects, min_size_mm=50),
        ),
    )
    for name, min_inspected_share, max_defects, max_large_defects in (
        ("A", 0.99, 50, 10),
        ("B", 0.95, 150, 50),
        ("C", 0.8, 600, 200),
    )
)
