"""ONNX Runtime's options, enums and module-level functions, so that `import rondel as ort` works.

Settings that only tune ONNX Runtime are accepted and change nothing. One that asks for something that Rondel
does not do raises an error.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from rondel._core import Error

CPU = "CPUExecutionProvider"


def unsupported(name: str, advice: str) -> Callable[..., NoReturn]:
    """A stand-in for a function of ONNX Runtime's, which raises an error."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Error(f"Rondel does not have ONNX Runtime's {name}: {advice}")

    refuse.__doc__ = f"Not supported: {advice}."
    return refuse


class GraphOptimizationLevel(IntEnum):
    """As in ONNX Runtime. Rondel always optimises, with the same results."""

    __module__ = "rondel"
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """As in ONNX Runtime. Rondel runs one node at a time, and shares it among the threads."""

    __module__ = "rondel"
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """As in ONNX Runtime. Rondel chooses the order itself."""

    __module__ = "rondel"
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """As `onnxruntime.SessionOptions`. `intra_op_num_threads` is the most threads that a run uses.

    A session refuses `enable_profiling` and `optimized_model_filepath`. The rest change nothing.
    """

    __module__ = "rondel"
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Records a setting, for `get_session_config_entry`."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """A setting that `add_session_config_entry` recorded."""
        if key not in self._entries:
            raise Error(f"the options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Changes nothing: an open size runs as fast as a fixed one."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name
    add_initializer = unsupported("add_initializer", "keep the weight in the file, or make it an input")
    add_external_initializers = unsupported("add_external_initializers", "load the model by its path")
    register_custom_ops_library = unsupported(
        "custom op libraries", "docs/extending.md shows how to add an op"
    )


@dataclass(slots=True)
class RunOptions:
    """As `onnxruntime.RunOptions`. The settings change nothing, and `terminate` cannot be set."""

    __module__ = "rondel"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def terminate(self) -> bool:
        """Always False."""
        return False

    @terminate.setter
    def terminate(self, wanted: bool) -> None:
        if wanted:
            unsupported("RunOptions.terminate", "Ctrl-C ends a run")()

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Records a setting, for `get_run_config_entry`."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """A setting that `add_run_config_entry` recorded."""
        if key not in self._entries:
            raise Error(f"the options have no entry {key!r}")
        return self._entries[key]


class OrtValue:
    """Not supported: sessions take and return NumPy arrays."""

    __module__ = "rondel"
    __init__ = unsupported("OrtValue", "pass NumPy arrays to run")
    ortvalue_from_numpy = ortvalue_from_shape_and_type = staticmethod(__init__)


def check_options(options: Any) -> None:
    """Refuses what Rondel cannot honour. `options` may also be ONNX Runtime's own, or None."""
    for name, advice in [
        ("enable_profiling", "use rondel.profile or rondel.trace"),
        ("optimized_model_filepath", "session.model.save writes a .rondel file"),
    ]:
        if getattr(options, name, None):
            unsupported(name, advice)()


def get_available_providers() -> list[str]:
    """Always ["CPUExecutionProvider"]: whole models run on the CPU."""
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Changes nothing, as Rondel writes no log."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Changes nothing, as Rondel reports nothing."""
