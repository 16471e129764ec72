"""The figures and tables that lie beside a report's page."""

import base64
import io
from itertools import count
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from unfading.data.text import file_name
from unfading.report.folder import PAGE, check_report_folder
from unfading.report.tables import TextTable
from unfading.runtime.files import replacing, writable_folder, write_text

LISTING = ".report-files"


class ReportFiles:
    """Remembers what it wrote, so that the next report replaces that and nothing else."""

    def __init__(self, folder: Path) -> None:
        check_report_folder(folder)
        self.folder, self.written = writable_folder(folder), list[str]()
        listing = self.folder / LISTING
        self.earlier = listing.read_text(encoding="utf-8").split() if listing.is_file() else []
        files = [*self.folder.glob("tables/*"), *self.folder.glob("figures/*")]
        self.users_own = [path for path in files if _listed(path) not in self.earlier]

    def name(self, title: str) -> str:
        """One that neither this report nor the user has given to a file."""
        stem = file_name(title).replace(".", "_")
        taken = {path.stem.lower() for path in (*map(Path, self.written), *self.users_own)}
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if name.lower() not in taken)

    def write(self, name: str, content: bytes) -> None:
        writable_folder((self.folder / name).parent)
        with (self.folder / LISTING).open("a", encoding="utf-8") as listing:
            listing.write(f"\n{name}")  # first, in case the report is interrupted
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

    def finish(self, page: str) -> Path:
        """Write the page, and remove what only an earlier report needed."""
        for path in (*self.folder.glob("tables/*"), *self.folder.glob("figures/*")):
            if _listed(path) in self.earlier and _listed(path) not in self.written:
                path.unlink()
        write_text(self.folder / LISTING, "\n".join(self.written))
        write_text(self.folder / PAGE, page)
        return self.folder / PAGE


def _listed(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def embedded(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
