"""Self-contained HTML pages, with figures and video embedded as data URLs."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cairn.training.storage import write_text

PAGE_INCHES = 12.8
DOTS_PER_INCH = 130
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cairn.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _TEMPLATES.get_template(template).render(**values))


def to_png_url(figure: Figure | None) -> str | None:
    if figure is None:
        return None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return to_data_url("image/png", buffer.getvalue())


def to_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
