"""A folder of finished chunks, from which a sweep resumes."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dsmjax.atomic import PARTIAL, replacing

Settings = Mapping[str, Any]

_MANIFEST = "sweep.json"


class Checkpoint:
    def __init__(
        self,
        folder: str | os.PathLike[str],
        parameters: Settings,
        differences: Callable[[Settings, Settings], list[str]],
    ) -> None:
        """Open `folder` for these `parameters`, and refuse it if saved ones have `differences`."""
        self._folder, self._differences = Path(folder), differences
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
        if changed := self._differences(wanted, saved):
            raise ValueError(
                f"checkpoint {self._folder} is of a sweep with another {', '.join(changed)}; "
                "rerun that sweep, or choose another folder"
            )

    def read(self, job: str) -> Iterator[tuple[int, int, dict[str, np.ndarray]]]:
        """The first point, the end and the values of each chunk that passes its checksum."""
        for path in self._folder.glob(f"{job}-*.npz"):
            try:
                with path.open("rb") as file, np.load(file) as saved:
                    values = dict(saved)
            except (EOFError, ValueError, zipfile.BadZipFile):
                continue
            start, stop = map(int, path.stem.split("-")[-2:])
            yield start, stop, values

    def write(self, job: str, start: int, values: Mapping[str, Any]) -> None:
        path = self._folder / f"{job}-{start}-{start + len(values['status'])}.npz"
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **values)
