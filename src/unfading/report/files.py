"""The figures and tables that lie beside a report's page."""

import base64
import io
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from unfading.core.text import file_name
from unfading.report.tables import TextTable
from unfading.runtime.files import replacing, writable_folder, write_text


@dataclass
class ReportFiles:
    """Remembers what it wrote, so that the next report removes that and nothing else."""

    folder: Path
    written: list[str] = field(default_factory=list)

    def name(self, title: str) -> str:
        stem, taken = (
            file_name(title).replace(".", "_"),
            {Path(each).stem.lower() for each in self.written},
        )
        return next(
            n for i in count(1) if (n := f"{stem}-{i}" if i > 1 else stem).lower() not in taken
        )

    def write(self, name: str, content: bytes) -> None:
        writable_folder((self.folder / name).parent)
        with replacing(self.folder / name) as temporary:
            temporary.write_bytes(content)
        self.written.append(name)

    def table(self, title: str, table: TextTable) -> dict[str, Any]:
        name = self.name(title)
        for suffix, text in (
            ("csv", table.csv()),
            ("md", table.markdown()),
            ("tex", table.latex()),
        ):
            self.write(f"tables/{name}.{suffix}", text.encode(errors="replace"))
        return {"table": table, "file": name}

    def figure(self, title: str, figure: Figure, caption: str) -> dict[str, str]:
        name, drawn = self.name(title), {}
        for kind in ("svg", "pdf", "png"):
            drawn[kind] = io.BytesIO()
            figure.savefig(drawn[kind], format=kind, dpi=150)
            figure.set_layout_engine("none")  # laid out once is enough
        for kind in ("pdf", "png"):
            self.write(f"figures/{name}.{kind}", drawn[kind].getvalue())
        return {"source": embedded("svg+xml", drawn["svg"]), "caption": caption, "file": name}

    def remove_outdated(self) -> None:
        listing = self.folder / ".report-files"
        earlier = listing.read_text(encoding="utf-8").split() if listing.is_file() else []
        for path in (*self.folder.glob("tables/*"), *self.folder.glob("figures/*")):
            if (name := f"{path.parent.name}/{path.name}") in earlier and name not in self.written:
                path.unlink()
        write_text(listing, "\n".join(self.written))


def embedded(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
