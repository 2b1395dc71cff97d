"""An estimator's run, and the model of its latest release."""

from pathlib import Path
from typing import Any

from poul.engine.model import decode_model
from poul.protocol.errors import InputError
from poul.protocol.files.evidence import MODEL
from poul.run import Location, Run
from poul.serving.loading import ReleasedPredictor
from poul.support.scratch import Scratch


class Release:
    """Each use looks for a newer model in the run, and a pickle holds none, so neither outlasts a request."""

    def __init__(self, path: Location | None) -> None:
        self.temporary, self._copy = path is None, b""
        self._scratch: Scratch | None = None
        if path is None:
            self._scratch = Scratch()
            path = self._scratch.path / "run"
        self.path = Path(path).absolute()
        self.beyond_reach = ""  # what else has learnt from the run's people
        self._loaded: tuple[object, ReleasedPredictor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A temporary run ends with its estimator, so a copy takes the model along, but no record."""
        state = vars(self) | {"_loaded": None, "_scratch": None}
        return state | ({"_copy": self._model_bytes()} if self.temporary else {})

    def run(self) -> Run:
        if self._copy:
            raise InputError("this is a copy of an estimator whose run was temporary; fit it with path=")
        self._loaded = None
        return Run.open(self.path)

    def predictor(self) -> ReleasedPredictor:
        version = self._version()
        if self._loaded is None or self._loaded[0] != version:
            self._loaded = version, ReleasedPredictor(decode_model(self._model_bytes()), "cpu")
        return self._loaded[1]

    def _version(self) -> object:
        if self._copy:
            return None
        try:
            file = (self.path / MODEL).stat()
        except FileNotFoundError as error:
            raise InputError(
                f"{self.path} has no model; it has moved, or its training has not ended"
            ) from error
        return file.st_ino, file.st_mtime_ns, file.st_ctime_ns, file.st_size

    def _model_bytes(self) -> bytes:
        return self._copy or (self.path / MODEL).read_bytes()
