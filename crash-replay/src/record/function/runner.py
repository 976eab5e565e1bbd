"""Runs `call:FILE:FUNCTION` for crashgate. Its arguments are FILE, FUNCTION and the words.

mod.rs, beside this file, describes the three modes and what a checkpoint is.
"""

from __future__ import annotations

import _thread
import atexit
import gc
import importlib
import importlib.util
import io
import json
import os
import sys
from contextlib import suppress
from itertools import islice
from types import CoroutineType, FrameType, FunctionType, GeneratorType, ModuleType

CONTROL = 4
ADDON = 3
VALUES = 5
AWAIT_TRACER = b"t"
NO_DESCRIPTOR = 2**31 - 1
TAKES_ANY_KEYWORD = 0x08
# What these give differs from one process to the next, so no copy may inherit it.
UNREPEATABLE = {
    *("time", "time_ns", "monotonic", "monotonic_ns"),
    *("now", "utcnow", "today", "localtime", "gmtime", "strftime"),
    *("getpid", "urandom", "random", "getrandbits"),
}
STARTS_CHILD = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
STANDARD_LIBRARY = (os.path.dirname(json.__path__[0]), "<frozen")

is_probing = os.environ.pop("CRASHGATE_PROBE", None) is not None
fork_at = os.environ.pop("CRASHGATE_FORK_AT", None)
value_names = os.environ.get("CRASHGATE_VALUES", "").split()
is_copy = False
is_traced = False
own_modules: list[ModuleType] = []
modules_seen = 0


def is_installed(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY) or "-packages/" in file


def note_own_modules() -> None:
    """Looks only at the modules that are new, since a copy pays for each page that it touches."""
    global modules_seen
    count, modules_seen = len(sys.modules) - modules_seen, len(sys.modules)
    for module in [*islice(reversed(sys.modules.values()), max(count, 0))][::-1]:
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and not is_installed(file):
            own_modules.append(module)


def announce(message: str) -> None:
    """The probe sees the path of this call."""
    os.access(f"/.crashgate/{message}", os.F_OK)


def is_importing_package(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and is_installed(frame.f_code.co_filename)


def watch(frame: FrameType, event: str, function: object) -> None:
    """Ends the probe where the user's code first learns something unrepeatable."""
    is_unrepeatable = getattr(function, "__name__", None) in UNREPEATABLE
    if event == "c_call" and is_unrepeatable and not is_importing_package(frame):
        os._exit(0)


def watch_values() -> None:
    """Ends the probe where a value is first read, or is passed on to a child of the user's code."""
    get = type(os.environ).__getitem__

    def get_or_end(variables: os._Environ[str], name: str) -> str:
        if os.fsdecode(name) in value_names:
            os._exit(0)
        return get(variables, name)

    def audit(event: str, _: object) -> None:
        if event in STARTS_CHILD and not is_importing_package(sys._getframe()):
            os._exit(0)

    type(os.environ).__getitem__ = get_or_end  # type: ignore[method-assign]
    sys.addaudithook(audit)


def can_be_copied(descriptors: int) -> bool:
    """A copy would lack other threads, and would share a file's offset or a shared mapping."""
    # `threading` itself may be only half imported.
    is_alone = _thread._count() == 0
    with open("/proc/self/maps", "rb") as mappings:
        shares_memory = b" rw-s " in mappings.read()
    return (
        is_alone
        and not shares_memory
        and len(os.listdir("/proc/self/fd")) == descriptors
    )


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def await_tracer() -> None:
    """The other side of this exchange is attach.rs."""
    os.write(CONTROL, (-os.getpid()).to_bytes(4, "little", signed=True))
    if not os.read(CONTROL, 1):
        os._exit(1)
    os.close(NO_DESCRIPTOR)


def serve() -> None:
    """Makes a copy of this process for each request. Only the copies return."""
    global is_copy, is_traced
    flush()
    note_own_modules()
    # The collector would write to every page, and the copy would have to copy them all.
    gc.freeze()
    os.write(CONTROL, bytes(4))
    while request := os.read(CONTROL, 1):
        copy = os.fork()
        if copy == 0:
            is_copy, is_traced = True, request == AWAIT_TRACER
            os.setsid()
            values = os.read(VALUES, os.fstat(VALUES).st_size).split(b"\0")
            os.environ.update(zip(value_names, map(os.fsdecode, values)))
            if is_traced:
                await_tracer()
            os.closerange(ADDON, VALUES + 1)
            return
        os.write(CONTROL, os.waitpid(copy, 0)[1].to_bytes(4, "little"))
    os._exit(0)


def reach(checkpoint: str, descriptors: int) -> None:
    global fork_at
    if is_probing and can_be_copied(descriptors):
        announce(checkpoint)
    elif checkpoint == fork_at:
        fork_at = None
        serve()


def make_imports_checkpoints(descriptors: int) -> None:
    machinery = vars(sys.modules["_frozen_importlib"])
    find_and_load = machinery["_find_and_load"]

    def load_then_reach(name: str, import_: object) -> object:
        is_new = name not in sys.modules
        module = find_and_load(name, import_)
        if is_new:
            reach(f"import-{name}", descriptors)
        return module

    machinery["_find_and_load"] = load_then_reach


def load(file: str) -> ModuleType:
    """Imports the file as a part of its package, if it lies in one."""
    top, names = os.path.dirname(file), [os.path.splitext(os.path.basename(file))[0]]
    while os.path.exists(os.path.join(top, "__init__.py")):
        top, package = os.path.split(top)
        names.insert(0, package)
    sys.path[:0] = [top, os.environ.get("CRASHGATE_ROOT", top)]
    if len(names) > 1:
        return importlib.import_module(".".join(names).removesuffix(".__init__"))
    spec = importlib.util.spec_from_file_location(names[0], file)
    assert spec and spec.loader, "the name ends in .py"
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(names[0], module)
    own_modules.append(module)
    spec.loader.exec_module(module)
    return module


def as_json(value: object) -> str:
    def plain(other: object) -> object:
        is_set = isinstance(other, (set, frozenset))
        return sorted(other, key=repr) if is_set else str(other)  # type: ignore[call-overload]

    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=plain)


def show(result: object) -> None:
    if isinstance(result, (bytes, bytearray)):
        sys.stdout.flush()
        sys.stdout.buffer.write(result)
    elif isinstance(result, str):
        sys.stdout.write(result)
    elif isinstance(result, (list, tuple, GeneratorType)):
        sys.stdout.writelines(as_json(item) + "\n" for item in result)
    elif result is not None:
        print(as_json(result))


def accepts(function: object, name: str) -> bool:
    # To import `inspect` takes longer than Python takes to start.
    if isinstance(function, FunctionType) and not vars(function):
        code = function.__code__
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return name in named or bool(code.co_flags & TAKES_ANY_KEYWORD)
    parameters = importlib.import_module("inspect").signature(function).parameters
    takes_any = any(it.kind == it.VAR_KEYWORD for it in parameters.values())
    return name in parameters or takes_any


def values_for(function: object) -> dict[str, str]:
    """An operation's values. Every operation has the count `n`, which few functions want."""
    values = {name: os.environ[name] for name in value_names}
    if "n" in values and not accepts(function, "n"):
        del values["n"]
    return values


def call() -> None:
    file, name, *words = sys.argv[1:]
    sys.argv = [file, *words]
    descriptors = len(os.listdir("/proc/self/fd")) if is_probing else 0
    # A cache would be thrown away with its state, and to write it would end the probe or the server.
    sys.dont_write_bytecode = True
    if is_probing or fork_at:
        make_imports_checkpoints(descriptors)
    reach("start", descriptors)
    if is_probing:
        sys.setprofile(watch)
        if value_names:
            watch_values()
    function = getattr(load(file), name, None)
    reach("loaded", descriptors)
    if not callable(function):
        sys.exit(f"{file} has no function {name}")
    result = function(*words, **values_for(function))
    if isinstance(result, CoroutineType):
        result = importlib.import_module("asyncio").run(result)
    show(result)


def exit_code() -> int:
    try:
        call()
    except SystemExit as leaving:
        if isinstance(leaving.code, int) or leaving.code is None:
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException:  # noqa: BLE001 (the interpreter catches them all too)
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def end_copy(code: int) -> None:
    """Does what the interpreter does at its end, but leaves installed packages loaded."""
    threading = sys.modules.get("threading")
    if threading:
        threading._shutdown()
    atexit._run_exitfuncs()
    note_own_modules()
    gc.collect()
    for module in reversed(own_modules):
        # The latest name goes first, so that a finalizer still finds what was defined before it.
        for name in reversed([*vars(module)]):
            vars(module).pop(name, None)
    gc.collect()
    for thing in gc.get_objects():
        if issubclass(
            type(thing), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        ):
            with suppress(OSError, ValueError):
                thing.flush()
    flush()
    os._exit(code)


code = exit_code()
if is_traced:
    # A finalizer of any package may write, so the interpreter must end in its own way.
    gc.unfreeze()
elif is_copy:
    end_copy(code)
sys.exit(code)
