"""HTML from the templates beside this file. Users' text is always escaped."""

import re
from pathlib import Path
from typing import Any

import jinja2

from unfading.data.text import printable
from unfading.report.findings import number


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    name_parts = re.compile(r"[^:,]*[:,]|.+", re.DOTALL).findall  # a line may break between them
    environment.globals.update(number=number, name_parts=name_parts)
    return environment.get_template(template).render(**values)
