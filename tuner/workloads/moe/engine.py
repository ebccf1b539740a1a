"""What tiletune asks of a serving engine. Only a child process ever imports one."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tiletune.common.errors import UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.common.user_files import read_text
from tiletune.spaces.config import Config
from tiletune.workloads.moe.layer import MoeLayer
from tiletune.workloads.moe.tensors import Batch, Experts


class EngineChoice(NamedTuple):
    """The configs of the first GEMM and, where it has one of its own, of the second."""

    up: Config
    down: Config | None = None


@dataclass(frozen=True)
class Engine(ABC):
    layer: MoeLayer

    title = ""
    # The environment variable that names a folder of the user's own files.
    variable = ""
    # Within the package, the folder of the files that it ships.
    shipped = ""
    # The version that the tests run.
    known_version = ""
    # What a server needs, so that it runs the kernel that these files are for.
    server_flag = ""

    def shipped_folder(self) -> Path:
        spec = find_spec(self.layer.engine)
        if not (spec and spec.origin):
            raise UnavailableError(
                f"{self.title} is not installed. Install tiletune in the environment that serves "
                "the model, and run it there."
            )
        return Path(spec.origin).parent / self.shipped

    def version(self) -> str:
        """It changes with the engine, and with the user's own files, which are the baseline."""
        self.shipped_folder()
        try:
            version = f"{self.title} {metadata.version(self.layer.engine)}"
        except metadata.PackageNotFoundError:
            version = f"{self.title} from source"
        folder = os.environ.get(self.variable)
        pattern = f"E={self.layer.local_experts},N={self.layer.intermediate},*.json"
        own = self.own_files(folder, pattern) if folder else []
        digest = fingerprint(*((each.name, read_text(each, max_mib=16)) for each in own))
        return f"{version} ({f'{self.variable} {digest[:8]}' if own else 'as shipped'})"

    def how_to_serve(self, folder: Path) -> str:
        return (
            f"Serve with {self.variable}={shlex.quote(str(folder))} and {self.server_flag}. "
            f"Without the flag, {self.title} may choose another kernel, which reads no such file."
        )

    def times_as_served(self, choice: EngineChoice) -> bool:
        """Whether `run` does with this choice what a server does."""
        return True

    @contextmanager
    def known_interface(self) -> Iterator[None]:
        """Ends the search, in which every config would otherwise fail in the same way."""
        try:
            yield
        except (AttributeError, ImportError, TypeError) as error:
            raise UnavailableError(
                f"tiletune cannot call this {self.title}. It needs a complete installation, and is "
                f"written for version {self.known_version}. {type(error).__name__}: {error}"
            ) from None

    @contextmanager
    def reading(self, folder: str) -> Iterator[None]:
        """Makes this the user's folder."""
        before = os.environ.get(self.variable)
        os.environ[self.variable] = folder
        self.forget_files()
        try:
            yield
        finally:
            del os.environ[self.variable]
            os.environ.update({} if before is None else {self.variable: before})
            self.forget_files()

    @abstractmethod
    def own_files(self, folder: str, pattern: str) -> list[Path]:
        """Those that match, among the files that the engine may read from the user's folder."""

    @abstractmethod
    def load(self) -> None:
        """Imports the engine. The methods below need this."""

    @abstractmethod
    def fp8_dtype(self) -> Any: ...

    @abstractmethod
    def run(self, experts: Experts, batch: Batch, config: Mapping[str, Any] | None) -> Any:
        """Calls the engine's entry point. With no config, the engine chooses."""

    @abstractmethod
    def choice(self, tokens: int) -> EngineChoice:
        """What the engine's own lookup gives."""

    @abstractmethod
    def file_names(self) -> tuple[str, ...]:
        """Within the user's folder: the first GEMM's file, and the second's if it takes one."""

    @abstractmethod
    def forget_files(self) -> None:
        """Makes the next lookup read them again."""

    @property
    def _lookup_arguments(self) -> tuple[Any, ...]:
        """Both engines' `try_get_optimal_moe_config` begin with these."""
        layer = self.layer
        first = layer.local_experts, 2 * layer.intermediate, layer.hidden
        second = layer.local_experts, layer.hidden, layer.intermediate
        return first, second, layer.top_k + layer.shared, self._dtype_name

    @property
    def _dtype_name(self) -> str | None:
        return "fp8_w8a8" if self.layer.block else None

    @property
    def _block_shape(self) -> list[int] | None:
        return self.layer.block_shapes[0] if self.layer.block_shapes else None
