"""A folder of finished chunks, from which a sweep resumes."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dsmjax.atomic import PARTIAL, replacing
from dsmjax.study.io.provenance import differences

from .grid import Stage

_MANIFEST = "sweep.json"


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str], parameters: Mapping[str, Any]) -> None:
        """Open `folder` for the sweep with these `parameters`, and refuse any other's."""
        self._folder = Path(folder)
        text = json.dumps(parameters, indent=1)
        manifest = self._folder / _MANIFEST
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if manifest.exists():
                self._compare(manifest, json.loads(text))
            elif any(path.suffix != PARTIAL for path in self._folder.iterdir()):
                raise ValueError(f"checkpoint {folder} holds other files; choose an empty folder")
            else:
                with replacing(manifest) as partial:
                    partial.write_text(text, encoding="utf-8")
        except OSError as error:
            raise ValueError(f"cannot use checkpoint {folder}: {error.strerror}") from error

    def _compare(self, manifest: Path, wanted: dict[str, Any]) -> None:
        try:
            saved = dict(json.loads(manifest.read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"{manifest} is damaged; choose another checkpoint folder") from None
        if changed := differences(wanted, saved):
            raise ValueError(
                f"checkpoint {self._folder} is of a sweep with another {', '.join(changed)}; "
                "rerun that sweep, or choose another folder"
            )

    def _path(self, stage: Stage, start: int, stop: int) -> Path:
        return self._folder / f"{stage.name}-{start}-{stop}.npz"

    def read(self, stage: Stage, start: int, stop: int) -> dict[str, np.ndarray] | None:
        """The chunk, or None if it is missing or fails its checksum."""
        try:
            with self._path(stage, start, stop).open("rb") as file, np.load(file) as saved:
                return {name: saved[name] for name in stage.variables}
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return None

    def write(self, stage: Stage, start: int, stop: int, values: Mapping[str, Any]) -> None:
        with replacing(self._path(stage, start, stop)) as partial, partial.open("wb") as file:
            np.savez(file, **values)
